//! How a loop follows the spec that is in force.

use std::{future::pending, sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};

use super::Node;

/// The node with its latest spec.
#[derive(Clone)]
pub struct CurrentNode(watch::Receiver<Arc<Node>>);

impl CurrentNode {
    pub fn new(specs: &watch::Sender<Arc<Node>>) -> Self {
        Self(specs.subscribe())
    }

    /// Only a spec that comes after this call counts as a change.
    pub fn get(&mut self) -> Arc<Node> {
        self.0.borrow_and_update().clone()
    }

    /// Like [`Self::get`], but a change stays unseen.
    pub fn peek(&self) -> Arc<Node> {
        self.0.borrow().clone()
    }

    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            pending::<()>().await;
        }
    }

    pub async fn changed_or_after(&mut self, pause: Duration) {
        let _ = timeout(pause, self.changed()).await;
    }

    /// Runs `work`, and begins it again whenever a spec changes its `inputs`, whether or not it has ended.
    /// Never returns.
    pub async fn rerun_on_change<Inputs: PartialEq, Work: Future<Output = ()>>(
        mut self,
        inputs: impl Fn(&Node) -> Inputs,
        work: impl Fn(Arc<Node>) -> Work,
    ) {
        loop {
            let node = self.get();
            let used = inputs(&node);
            let change = async {
                while inputs(&self.get()) == used {
                    self.changed().await;
                }
            };
            // Biased, so that work for the earlier spec does nothing more once the next is in force.
            tokio::select! {
                biased;
                () = change => {}
                () = async { work(node).await; pending().await } => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;
    use crate::node::testing;

    #[tokio::test]
    async fn work_begins_again_only_when_its_inputs_change() {
        let first = Arc::new(testing::node(1, "/nonexistent".as_ref()));
        let specs = watch::Sender::new(first.clone());
        let (sender, mut runs) = mpsc::unbounded_channel();
        let work = move |node: Arc<Node>| {
            sender.send(node.spec.generation).unwrap();
            std::future::ready(())
        };
        tokio::spawn(CurrentNode::new(&specs).rerun_on_change(|node| node.spec.disks.clone(), work));
        assert_eq!(runs.recv().await, Some(1));

        let mut spec = first.spec.clone();
        spec.generation = 2;
        specs.send_replace(Arc::new(first.with_spec(spec.clone()).unwrap()));
        tokio::task::yield_now().await;
        spec.generation = 3;
        spec.disks.clear();
        specs.send_replace(Arc::new(first.with_spec(spec).unwrap()));
        assert_eq!(runs.recv().await, Some(3));
    }
}
