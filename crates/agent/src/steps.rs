//! Runs the server's steps side by side, and sends each answer that is news.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result, bail};
use formwork_api::{
    agent::{Step, StepReply, StepType},
    node::SpecNotice,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::JoinHandle;
use tracing::{debug, warn};

use crate::{
    inquiries, inventory, manager::NodeManager, probe, server::Server, sha256_hex, state::StateDir, tasks,
    update::Updater,
};

pub struct Runner {
    shared: Arc<Shared>,
    running: HashMap<StepType, (Vec<String>, JoinHandle<()>)>,
}

struct Shared {
    server: Arc<Server>,
    manager: Arc<NodeManager>,
    updater: Arc<Updater>,
    state: StateDir,
    /// The generation of the spec that the server has last announced.
    announced: AtomicU64,
    preflight: probe::preflight::Checker,
    traffic: probe::traffic::Checker,
    delivered: Mutex<Delivered>,
}

/// Digests of the last reply of each kind that the server took.
#[derive(Default)]
struct Delivered {
    /// Rises when the digests are forgotten, so that a reply still on its way is not recorded afterwards.
    era: u64,
    digests: HashMap<StepType, String>,
}

impl Delivered {
    fn forget(&mut self) {
        *self = Self { era: self.era + 1, digests: HashMap::new() };
    }
}

impl Runner {
    pub fn new(server: Arc<Server>, manager: Arc<NodeManager>, updater: Arc<Updater>, state: StateDir) -> Self {
        let shared = Shared {
            server,
            manager,
            updater,
            announced: AtomicU64::default(),
            preflight: probe::preflight::Checker::new(state.clone()),
            traffic: probe::traffic::Checker::new(state.clone()),
            state,
            delivered: Mutex::default(),
        };
        Self { shared: Arc::new(shared), running: HashMap::new() }
    }

    pub fn forget_replies(&self) {
        self.shared.delivered.lock().forget();
    }

    /// A trial that is no longer asked for ends first, so that an inventory does not show its links.
    pub async fn start_all(&mut self, steps: Vec<Step>) {
        let step = |kind: StepType| steps.iter().find(|step| step.step_type == kind);
        let notice = step(StepType::NodeSpec).and_then(|step| argument::<SpecNotice>(step).ok());
        self.shared.announced.store(notice.map_or(0, |notice| notice.generation), Ordering::Relaxed);
        if step(StepType::NodeTask).is_none()
            && let Some((_, task)) = self.running.remove(&StepType::NodeTask)
        {
            task.abort();
        }
        if step(StepType::LinkTrial).is_none() {
            if let Some((_, task)) = self.running.remove(&StepType::LinkTrial) {
                task.abort();
            }
            self.shared.manager.links.end_trial(notice.map(|notice| notice.generation)).await;
        }
        if step(StepType::PortCheck).is_none() {
            if let Some((_, task)) = self.running.remove(&StepType::PortCheck) {
                task.abort();
            }
            self.shared.traffic.stop();
        }
        // The server may have dropped what it no longer asks for, as it does when a rejected machine asks again.
        self.shared.delivered.lock().digests.retain(|&kind, _| step(kind).is_some());
        steps.into_iter().for_each(|step| self.start(step));
    }

    /// A step that is already running goes on if its arguments are the same, and is replaced if they are not.
    fn start(&mut self, step: Step) {
        let same = |(args, task): &(Vec<String>, JoinHandle<()>)| *args == step.args && !task.is_finished();
        if self.running.get(&step.step_type).is_some_and(same) {
            return;
        }
        let overtaken = (step.step_type == StepType::NodeReset).then_some(StepType::NodeSpec);
        for kind in overtaken.into_iter().chain([step.step_type]) {
            if let Some((_, task)) = self.running.remove(&kind) {
                task.abort();
            }
        }
        self.running.insert(step.step_type, (step.args.clone(), tokio::spawn(self.shared.clone().answer(step))));
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, step: Step) {
        let kind = step.step_type;
        let mut reply = StepReply { step_type: Some(kind), step_id: step.step_id.clone(), ..StepReply::default() };
        match self.run(&step).await {
            Ok(None) => return,
            Ok(Some(output)) => reply.output = output,
            Err(error) => (reply.exit_code, reply.error) = (1, format!("{error:#}")),
        }
        let digest = sha256_hex(format!("{:?}{:?}{:?}", step.args, reply.output, reply.error));
        let era = {
            let mut delivered = self.delivered.lock();
            if delivered.digests.get(&kind) == Some(&digest) {
                return;
            }
            // Until this reply is known to have arrived, either it or the last one may be what the server has.
            delivered.digests.remove(&kind);
            delivered.era
        };
        if reply.exit_code != 0 {
            warn!("the step {kind} failed: {}", reply.error);
        }
        let sent = self.server.reply(&reply).await;
        let mut delivered = self.delivered.lock();
        match sent {
            Ok(()) if kind == StepType::NodeReset => delivered.forget(),
            Ok(()) if delivered.era == era => drop(delivered.digests.insert(kind, digest)),
            Ok(()) => {}
            Err(error) => debug!("the reply to {kind} did not arrive: {error}"),
        }
    }

    /// The step's output, if it has a reply.
    async fn run(&self, step: &Step) -> Result<Option<String>> {
        match step.step_type {
            StepType::Inventory => output(inventory::take().await?),
            StepType::Connectivity => output(probe::connectivity::check(argument(step)?).await?),
            StepType::VerifyVips => output(probe::addresses::verify_vips(argument(step)?).await?),
            StepType::FreeAddresses => output(probe::addresses::find_free(argument(step)?).await?),
            StepType::Ntp => output(probe::clock::sources().await),
            StepType::DomainResolution => output(probe::names::resolve(argument(step)?).await),
            StepType::NodePreflight => output(self.preflight.check(argument(step)?).await?),
            StepType::PortCheck => output(self.traffic.check(argument(step)?).await?),
            StepType::NodeSpec => self.manager.clone().follow(argument(step)?).await.map(|()| None),
            StepType::LinkTrial => output(self.manager.links.try_out(argument(step)?).await),
            StepType::NodeTask => {
                // A task may rest on the spec that was announced with it.
                let node = self
                    .manager
                    .node_at(self.announced.load(Ordering::Relaxed))
                    .await
                    .context("this host is no node")?;
                output(tasks::run(argument(step)?, &node, &self.server, &self.updater).await)
            }
            StepType::NodeInquiries => {
                inquiries::answer_all(argument(step)?, &self.state, self.manager.node().await, &self.server).await;
                Ok(None)
            }
            StepType::NodeReset => {
                let report = self.manager.clone().reset(argument(step)?).await?;
                self.delivered.lock().forget();
                output(report)
            }
            other => bail!(
                "Formwork's agent does not run the step {other}, which is for hosts booted from a discovery image"
            ),
        }
    }
}

fn argument<T: DeserializeOwned>(step: &Step) -> Result<T> {
    let [text] = step.args.as_slice() else { bail!("the step takes one argument, not {}", step.args.len()) };
    // The parser's own message could quote a key.
    serde_json::from_str(text)
        .map_err(|error| anyhow::anyhow!("cannot read the step's argument, at column {}", error.column()))
}

fn output(value: impl Serialize) -> Result<Option<String>> {
    Ok(Some(serde_json::to_string(&value)?))
}
