//! What `formwork restore` refuses, and what it says of the tokens in a backup.

use std::fs;

use formwork_store::{Change, Commit, Error, Owner};
use serde_json::{Value, json};

use crate::{
    cli::{add_release, refuses, says, shows},
    server::{KEY, Server, eventually, send},
};

fn start() -> Server {
    let server = Server::start(&[("FORMWORK_SECRET_KEY", KEY)]);
    fs::write(server.dir.path().join("key"), KEY).unwrap();
    server
}

#[test]
fn a_damaged_backup_is_refused_and_nothing_is_made() {
    let server = start();
    server.cluster(json!({}));
    says(&server, "backup good.db");
    let new = fs::read(server.dir.path().join("good.db")).unwrap();
    let old = include_bytes!("formats/1.db").to_vec();
    let flipped = |bytes: &[u8], part: &[u8]| {
        let mut bytes = bytes.to_vec();
        let at = bytes.windows(part.len()).rposition(|window| window == part).unwrap();
        bytes[at] ^= 1;
        bytes
    };
    let restore = "restore x.db --key-file key --data-dir restored";
    for damaged in [
        flipped(&new, b"demo was created"),
        new[..new.len() - 32].into(),
        flipped(&old, b"infouser"),
        old[..old.len() - 1].into(),
        Vec::new(),
    ] {
        fs::write(server.dir.path().join("x.db"), damaged).unwrap();
        refuses(&server, restore, 1, "damaged or cut short");
        assert!(!server.dir.path().join("restored").exists());
    }
    fs::write(server.dir.path().join("x.db"), old).unwrap();
    assert!(says(&server, restore).contains("wrote no checksum"));
}

/// Only an installed cluster gives out join tokens, and only the lab can install one.
fn mark_as_installed(server: &mut Server) {
    server.with_store(async |store| {
        let mut changes = Vec::new();
        let edit = |loaded: formwork_store::Loaded| {
            if let (Owner::Cluster(_), Some(body)) = (loaded.owner, loaded.records.get("cluster")) {
                let mut record: Value = serde_json::from_slice(body).unwrap();
                record["status"] = json!("installed");
                let records = vec![("cluster".into(), Some(record.to_string().into()))];
                changes.push(Change {
                    owner: loaded.owner,
                    revision: loaded.revision,
                    records,
                    files: vec![],
                    purge: false,
                });
            }
            Ok::<_, Error>(())
        };
        store.load(edit).await.unwrap();
        store.commit(Commit { changes, ..Commit::default() }).await.unwrap();
    });
}

#[test]
fn restore_lists_the_tokens_that_work_again_with_commands_that_end_them() {
    let mut server = start();
    crate::cli::add_release(&server, "1.34.3", "");
    says(&server, "cluster create edge");
    mark_as_installed(&mut server);
    says(&server, "joins token create --expires-in 1s");
    let brief = says(&server, "token create brief --policy viewer --expires-in 1s");
    let join = shows(&server, "joins token create");
    let secret = says(&server, "token create leaked --policy installer");
    let status =
        |server: &Server, token: &str| send(server.anonymous("GET", "/v2/clusters").bearer_auth(token.trim())).status;
    eventually("the brief tokens have expired", || (status(&server, &brief) == 401).then_some(()));
    says(&server, "backup monday.db");

    let listed = shows(&server, "restore monday.db --key-file key --data-dir other");
    let names: Vec<&Value> = listed["tokens"].as_array().unwrap().iter().map(|token| &token["name"]).collect();
    assert_eq!(names, ["admin", "leaked"]);
    assert_eq!(listed["join_tokens"].as_array().unwrap().len(), 1);
    assert_eq!(listed["join_tokens"][0]["id"], join["id"]);

    let mut restored = Server::new(&[]);
    let said = says(&server, &format!("restore monday.db --key-file key --data-dir {}", restored.data_dir().display()));
    for hidden in [secret.trim(), &server.token, join["token"].as_str().unwrap()] {
        assert!(!said.contains(hidden) && !listed.to_string().contains(hidden));
    }
    restored.restart();
    assert_eq!([status(&restored, &secret), status(&restored, &server.token)], [200; 2]);
    for (_, command) in said.lines().filter_map(|line| line.split_once("  formwork ")) {
        says(&restored, command);
    }
    assert_eq!([status(&restored, &secret), status(&restored, &server.token)], [401; 2]);
    assert_eq!(shows(&restored, "joins token list"), json!([]));
}

#[test]
fn a_backup_with_releases_restores_them() {
    let mut server = start();
    let release = add_release(&server, "1.34.3", "");
    says(&server, "backup plain.db");
    refuses(&server, "backup whole.db --with-releases", 1, "FORMWORK_SECRET_KEY");
    fs::write(server.data_dir().join("secret.key"), KEY).unwrap();
    says(&server, "backup whole.db --with-releases");
    for (backup, releases) in [("plain.db", json!([])), ("whole.db", json!([release]))] {
        server.kill();
        fs::remove_dir_all(server.data_dir()).unwrap();
        says(&server, &format!("restore {backup} --key-file key"));
        server.restart();
        assert_eq!(shows(&server, "release list"), releases);
    }
}

#[test]
fn a_deleted_cluster_comes_back_with_its_infra_env_unless_its_name_is_taken() {
    let server = start();
    add_release(&server, "1.34.3", "");
    let first = shows(&server, "cluster create prod")["id"].clone();
    says(&server, "cluster delete prod --yes");
    let second = shows(&server, "cluster create prod")["id"].clone();
    refuses(&server, "cluster undelete prod", 1, "another cluster named prod");
    says(&server, "cluster delete prod --yes");
    refuses(&server, "cluster undelete prod", 1, second.as_str().unwrap());
    says(&server, &format!("cluster undelete {}", first.as_str().unwrap()));
    assert_eq!(shows(&server, "cluster show prod")["id"], first);
    assert_eq!(server.get("/v2/infra-envs").expect(200)[0]["cluster_id"], first);
}
