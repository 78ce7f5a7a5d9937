//! Serves the metrics of etcd, CoreDNS and kube-proxy, which have no authorization of their own, as the kubelet serves
//! its own: over TLS, to a token that the cluster allows to get `/metrics`.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_api::node::{config::Component, vitals::NodeService};
use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Complaint,
    kubernetes::{Api, Error},
    node::{
        CurrentNode, Node,
        certificates::Leaf,
        https::{self, url},
        ports,
    },
    sha256_hex,
};

const MOST_CONNECTIONS: usize = 16;
const LONGEST_CONNECTION: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_secs(3);
const FRESH_FOR: Duration = Duration::from_secs(30);
/// While the API cannot be asked, which is when etcd's metrics matter most.
const BELIEVED_FOR: Duration = Duration::from_secs(3600);

type Refusal = (StatusCode, String);

struct Scrapes {
    current: CurrentNode,
    api: Api,
    /// When each token, by its digest, was last allowed.
    allowed: Mutex<HashMap<String, Instant>>,
}

pub async fn run(current: CurrentNode) {
    let work = |node: Arc<Node>| {
        let api = Api::new(node.spec.cluster.api_url(), &node.state, Leaf::Kubelet.path(&node));
        let scrapes = Arc::new(Scrapes { current: current.clone(), api, allowed: Mutex::default() });
        async move {
            let mut complaint = Complaint::default();
            loop {
                complaint.note("serve the services' metrics", listen(&scrapes).await);
                sleep(Duration::from_secs(1)).await;
            }
        }
    };
    current.clone().rerun_on_change(|node| node.spec.cluster.api_url(), work).await;
}

async fn listen(scrapes: &Arc<Scrapes>) -> Result<()> {
    let address = SocketAddr::new(scrapes.current.peek().me.address, ports::SCRAPE);
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let (stream, _) = listener.accept().await?;
        connections.spawn(timeout(LONGEST_CONNECTION, converse(scrapes.clone(), stream)));
    }
}

async fn converse(scrapes: Arc<Scrapes>, stream: TcpStream) -> Result<()> {
    let handshake = https::acceptor(&Leaf::KubeletServing.path(&scrapes.current.peek()), None)?.accept(stream);
    let stream = timeout(PATIENCE, handshake).await??;
    let service = service_fn(move |request: Request<Incoming>| {
        let scrapes = scrapes.clone();
        async move {
            let answer = scrapes.answer(&request).await;
            let (status, body) =
                answer.map_or_else(|(status, why)| (status, why + "\n"), |body| (StatusCode::OK, body));
            let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain; version=0.0.4");
            Ok::<_, Infallible>(response.body(body).unwrap_or_default())
        }
    });
    Ok(http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(64 << 10)
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}

impl Scrapes {
    async fn answer(&self, request: &Request<Incoming>) -> Result<String, Refusal> {
        let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = authorization.and_then(|value| value.strip_prefix("Bearer "));
        self.admit(token.ok_or((StatusCode::UNAUTHORIZED, "send a service account's token".into()))?).await?;
        let node = self.current.peek();
        let service = request.uri().path().strip_prefix("/metrics/").and_then(|name| name.parse().ok());
        let loopback = Ipv4Addr::LOCALHOST.into();
        let (client, base) = match service {
            Some(NodeService::Etcd) if node.me.control_plane => {
                (&node.etcd_client, url("https", loopback, ports::ETCD))
            }
            Some(NodeService::Dns) => (&node.anonymous, url("http", loopback, ports::DNS_METRICS)),
            Some(NodeService::Proxy) => {
                let users =
                    node.spec.config.args.get(&Component::KubeProxy).and_then(|args| args.get("metrics-bind-address"));
                let address = users.and_then(|address| address.parse::<SocketAddr>().ok());
                (
                    &node.anonymous,
                    format!("http://{}", address.unwrap_or(SocketAddr::new(loopback, ports::PROXY_METRICS))),
                )
            }
            _ => {
                let paths = "/metrics/coredns, /metrics/kube-proxy and, on the control plane, /metrics/etcd";
                return Err((StatusCode::NOT_FOUND, format!("there are {paths}")));
            }
        };
        let answer = client.get_within(&format!("{base}/metrics"), PATIENCE).await;
        answer.map_err(|trouble| (StatusCode::BAD_GATEWAY, format!("the service {trouble}")))
    }

    async fn admit(&self, token: &str) -> Result<(), Refusal> {
        let digest = sha256_hex(token);
        self.allowed.lock().retain(|_, at| at.elapsed() < BELIEVED_FOR);
        let allowed_at = self.allowed.lock().get(&digest).copied();
        if allowed_at.is_some_and(|at| at.elapsed() < FRESH_FOR) {
            return Ok(());
        }
        match timeout(PATIENCE, self.review(token)).await {
            Ok(Ok(None)) => drop(self.allowed.lock().insert(digest, Instant::now())),
            Ok(Ok(Some(refusal))) => {
                self.allowed.lock().remove(&digest);
                return Err(refusal);
            }
            _ if allowed_at.is_some() => {}
            _ => {
                return Err((
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the Kubernetes API cannot be asked about the token".into(),
                ));
            }
        }
        Ok(())
    }

    /// Why the API refuses the token, if it does.
    async fn review(&self, token: &str) -> Result<Option<Refusal>, Error> {
        let review = json!({"spec": {"token": token}});
        let review = self.api.create("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?;
        if review["status"]["authenticated"] != true {
            return Ok(Some((StatusCode::UNAUTHORIZED, "the cluster does not take this token".into())));
        }
        let user: &Value = &review["status"]["user"];
        let access = json!({"spec": {
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        }});
        let access = self.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &access).await?;
        let refusal =
            || (StatusCode::FORBIDDEN, format!("{} may not get the nonResourceURL /metrics", user["username"]));
        Ok((access["status"]["allowed"] != true).then(refusal))
    }
}
