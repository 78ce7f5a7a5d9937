//! A stand-in for a healthy machine under the stock agent, which cannot be installed for the tests.

use serde_json::{Value, json};

use crate::server::{Reply, Server, eventually, send};

const AGENT: &str = "quay.io/edge-infrastructure/assisted-installer-agent:latest";

/// `node-N`, at 192.0.2.(10 + N). It calls with its infra-env's token alone.
pub struct Machine<'a> {
    pub path: String,
    pub inventory: Value,
    server: &'a Server,
    token: String,
}

impl<'a> Machine<'a> {
    pub fn boot(server: &'a Server, infra_env: &str, number: u8) -> Self {
        let machine = Self::at(server, infra_env, number);
        let registration = json!({"host_id": crate::server::id(&machine.path), "discovery_agent_version": AGENT});
        machine.call("POST", &format!("{infra_env}/hosts"), registration).expect(201);
        machine
    }

    /// The same machine, without registering.
    pub fn at(server: &'a Server, infra_env: &str, number: u8) -> Self {
        let id = format!("00000000-0000-4000-8000-{number:012}");
        let inventory = json!({
            "hostname": format!("node-{number}"),
            "cpu": {"count": 16, "architecture": "x86_64", "flags": ["vmx"]},
            "memory": {"physical_bytes": 64u64 << 30, "usable_bytes": 64u64 << 30},
            "boot": {"current_boot_mode": "uefi"},
            "system_vendor": {"manufacturer": "Example"},
            "disks": [{"id": "/dev/disk/by-id/wwn-1", "name": "sda", "drive_type": "SSD", "size_bytes": 500e9 as u64}],
            "interfaces": [{
                "name": "eth0", "type": "physical", "mtu": 1500, "has_carrier": true,
                "mac_address": format!("02:00:00:00:00:{number:02x}"),
                "ipv4_addresses": [format!("192.0.2.{}/24", 10 + number)],
            }],
            "routes": [{"interface": "eth0", "family": 2, "destination": "0.0.0.0", "gateway": "192.0.2.1"}],
        });
        Self { path: format!("{infra_env}/hosts/{id}"), inventory, server, token: server.hosts_token(infra_env) }
    }

    /// A null body sends none.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = self.server.anonymous(method, path).header("X-Secret-Key", &self.token);
        send(if body.is_null() { request } else { request.json(&body) })
    }

    /// Polls, answers each step that it knows, and returns them all.
    pub fn round(&self) -> Vec<Value> {
        let path = format!("{}/instructions", self.path);
        let steps = self
            .call("GET", &format!("{path}?timestamp={}", jiff::Timestamp::now().as_second()), Value::Null)
            .expect(200);
        let steps = steps["instructions"].as_array().unwrap().clone();
        for step in &steps {
            let request = serde_json::from_str(step["args"][0].as_str().unwrap_or_default()).unwrap_or_default();
            if let Some(output) = self.answer(step["step_type"].as_str().unwrap(), &request) {
                let reply =
                    json!({"step_type": step["step_type"], "step_id": step["step_id"], "output": output.to_string()});
                self.call("POST", &path, reply).expect(204);
            }
        }
        steps
    }

    fn answer(&self, step: &str, request: &Value) -> Option<Value> {
        let each = |list: &Value, answer: &dyn Fn(&Value) -> Value| {
            list.as_array().unwrap().iter().map(answer).collect::<Value>()
        };
        let reached = |peer: &Value| {
            let address = &peer["nics"][0]["ip_addresses"][0];
            let result = json!([{"outgoing_nic": "eth0", "remote_ip_address": address, "successful": true}]);
            json!({"host_id": peer["host_id"], "l2_connectivity": result, "l3_connectivity": result})
        };
        let resolved = |domain: &Value| {
            let made_up = domain["domain_name"].as_str().unwrap().starts_with("validate");
            json!({"domain_name": domain["domain_name"], "ipv4_addresses": (!made_up).then_some(["192.0.2.200"])})
        };
        Some(match step {
            "inventory" => self.inventory.clone(),
            "connectivity-check" => json!({"remote_hosts": each(request, &reached)}),
            "domain-resolution" => json!({"resolutions": each(&request["domains"], &resolved)}),
            "ntp-synchronizer" => {
                json!({"ntp_sources": [{"source_name": "ntp.example.com", "source_state": "synced"}]})
            }
            "verify-vips" => {
                each(request, &|it| json!({"vip": it["vip"], "vip_type": it["vip_type"], "verification": "succeeded"}))
            }
            "installation-disk-speed-check" => json!({"path": request["path"], "io_sync_duration": 2}),
            "container-image-availability" => {
                json!({"images": each(&request["images"], &|it| json!({"name": it, "result": "success"}))})
            }
            "api-vip-connectivity-check" => json!({"is_success": true, "url": request["url"], "ignition": "{}"}),
            _ => return None,
        })
    }

    /// Reports all that the installer and the controller of a single node do.
    pub fn finish_install(&self, cluster: &str) {
        ["Starting installation", "Rebooting", "Done"].into_iter().for_each(|stage| self.report(stage));
        let console = json!({"name": "console", "status": "available"});
        self.call("PUT", &format!("{cluster}/monitored-operators"), console).expect(200);
        self.call("POST", &format!("{cluster}/uploads/ingress-cert"), json!(self.server.get("/ca.pem").text()))
            .expect(201);
    }

    pub fn report(&self, stage: &str) {
        self.call("PUT", &format!("{}/progress", self.path), json!({"current_stage": stage})).expect(200);
    }
}

/// Has the machines answer until the cluster at this path is in `status`, and returns it.
#[track_caller]
pub fn work_until(machines: &[Machine], cluster: &str, status: &str) -> Value {
    eventually(&format!("the cluster is {status}"), || {
        machines.iter().for_each(|machine| drop(machine.round()));
        let found = machines[0].server.get(cluster).expect(200);
        let preparation = &found["last-installation-preparation"];
        assert!(preparation["status"] != "failed" || found["status"] == status, "{preparation}");
        (found["status"] == status).then_some(found)
    })
}
