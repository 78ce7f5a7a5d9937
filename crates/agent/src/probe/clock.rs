//! What chrony, or else the kernel, says about the clock. The host's time service is its owner's business.

use std::time::Duration;

use formwork_api::agent::probe::{NtpReport, NtpSource};

use crate::program::Program;

pub async fn sources() -> NtpReport {
    let chrony = Program::new("chronyc", &["-n", "-c", "sources"]).patience(Duration::from_secs(3)).output().await;
    let mut ntp_sources = chrony_sources(&chrony.unwrap_or_default());
    if ntp_sources.is_empty() {
        let state = if kernel_is_synchronised() { "synced" } else { "unreachable" };
        ntp_sources.push(NtpSource { source_name: "kernel".into(), source_state: state.into() });
    }
    NtpReport { ntp_sources }
}

/// Each line is the mode, the state and the source's name, then figures.
fn chrony_sources(csv: &str) -> Vec<NtpSource> {
    let source = |line: &str| {
        let mut fields = line.split(',').skip(1);
        let state = match fields.next()? {
            "*" => "synced",
            "+" => "combined",
            "-" => "not_combined",
            "x" => "error",
            "~" => "variable",
            _ => "unreachable",
        };
        Some(NtpSource { source_name: fields.next()?.into(), source_state: state.into() })
    };
    csv.lines().filter_map(source).collect()
}

/// Every time service tells the kernel when it has the clock in hand.
pub fn kernel_is_synchronised() -> bool {
    // SAFETY: `timex` is plain integers, for which zero is valid, and with `modes` zero the call only reads.
    let state = unsafe {
        let mut clock: libc::timex = std::mem::zeroed();
        libc::adjtimex(&raw mut clock)
    };
    (0..libc::TIME_ERROR).contains(&state)
}

#[cfg(test)]
mod tests {
    #[test]
    fn chrony_states_become_the_protocols_words() {
        let sources =
            super::chrony_sources("^,*,192.0.2.1,2,6,377,12,0.0001\n^,?,2001:db8::1,0,6,0\n506 Cannot talk\n");
        let seen: Vec<_> = sources.iter().map(|s| (s.source_name.as_str(), s.source_state.as_str())).collect();
        assert_eq!(seen, [("192.0.2.1", "synced"), ("2001:db8::1", "unreachable")]);
    }
}
