//! A tired administrator's mistakes, made one after another on one cluster, under a writer whose acknowledged writes
//! must all be found afterwards.

pub mod backups;
mod disks;
mod removal;
mod reset;

use formwork_api::operator::Cause;

use crate::{
    health::diagnose,
    rig::{Rig, eventually, holds, steps},
    writer::Writer,
};

#[test]
#[ignore = "needs root, and takes minutes"]
fn no_mistake_loses_an_acknowledged_write() {
    let rig = Rig::discovered("--control-planes 3 --workers 1");
    rig.formwork("cluster set --schedulable-control-planes true").unwrap();
    rig.lab("up");
    let acknowledged = Writer::during(&rig, |writer| {
        steps![
            writer;
            removal::a_budget_and_a_volume_block_a_removal_until_it_is_cancelled_or_forced,
            removal::a_death_in_the_last_moment_of_a_drain_keeps_the_member,
            disks::one_member_without_its_data_rejoins_and_so_does_one_whose_old_disk_comes_back,
            disks::two_members_without_their_data_wait_for_it,
            disks::a_snapshot_that_is_restored_on_two_members_starts_on_neither,
            backups::a_backup_from_before_a_recovery_changes_nothing_on_the_nodes,
            disks::a_single_node_without_its_data_waits_for_it,
            disks::a_single_node_goes_on_from_a_snapshot_that_is_restored_for_it,
            reset::only_a_request_that_names_the_cluster_erases_it,
        ];
    });
    reset::the_kept_snapshot_holds_every_write(&rig, &acknowledged);
}

/// Waits until `diagnose` has one cause, which begins with `summary`.
#[track_caller]
fn the_one_cause_becomes(rig: &Rig, summary: &str) -> Cause {
    eventually(&format!("the one cause is: {summary}"), || {
        let mut causes = diagnose(rig, &[])?.causes;
        holds(causes.len() == 1 && causes[0].summary.starts_with(summary), &causes).map(|()| causes.remove(0))
    })
}
