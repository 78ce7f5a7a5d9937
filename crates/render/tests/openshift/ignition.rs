//! The check on overrides agrees with the real `ignition-validate`.

use formwork_render::openshift::check_ignition_override;
use serde_json::{Value, json};

use super::tools::judge;

fn config(mut parts: Value) -> String {
    parts["ignition"]["version"] = "3.2.0".into();
    parts.to_string()
}

fn files(files: Value) -> String {
    config(json!({"storage": {"files": files}}))
}

fn source(source: &str) -> String {
    files(json!([{"path": "/a", "contents": {"source": source}}]))
}

fn unit(unit: Value) -> String {
    config(json!({"systemd": {"units": [unit]}}))
}

#[test]
#[ignore = "needs ignition-validate"]
fn what_ignition_refuses_is_refused_with_its_place() {
    let cases = [
        ("{".into(), "not JSON"),
        ("{}".into(), "ignition.version is missing"),
        (r#"{"ignition": {"version": "2.2.0"}}"#.into(), "3.0.0 to 3.6.0"),
        (files(json!([{"path": "etc/a"}])), "storage.files[0].path must be absolute"),
        (files(json!([{"path": "/a"}, {"path": "/a"}])), "storage.files[1] repeats"),
        (files(json!([{"path": "/a", "mode": 99999}])), "mode must be"),
        (files(json!([{"path": "/a", "mode": "0644"}])), "invalid type: string, expected i64 at line 1 column"),
        (files(json!([{"path": "/a", "overwrite": true}])), "overwrite needs contents.source"),
        (files(json!([{"path": "/a", "user": {"id": 0, "name": "root"}}])), "user.id and name exclude"),
        (files(json!([{"path": "/a", "contents": {"source": "data:,a", "compression": "xz"}}])), "must be gzip"),
        (
            files(json!([{"path": "/a", "contents": {"source": "data:,a", "verification": {"hash": "md5-00"}}}])),
            "hash must",
        ),
        (
            config(json!({"storage": {"files": [{"path": "/a"}], "directories": [{"path": "/a"}]}})),
            "/a as more than one",
        ),
        (config(json!({"storage": {"filesystems": [{"device": "/dev/a", "format": "ntfs"}]}})), "format must be"),
        (config(json!({"passwd": {"users": [{"name": "a", "sshAuthorizedKeys": ["k", "k"]}]}})), "[1] repeats"),
        (config(json!({"ignition": {"proxy": {"httpProxy": "socks5://a"}}})), "httpProxy"),
        (source("ftp://a/b"), "source must be"),
        (source("data:;base64,***"), "broken data URL"),
        (source("data:,two words"), "broken data URL"),
        (source("data:,50%"), "broken data URL"),
        (unit(json!({"name": "agent"})), "systemd.units[0].name"),
        (unit(json!({"name": "a.service", "contents": "[Service\nA=b"})), "not a systemd unit"),
        (unit(json!({"name": "a.service", "contents": "[Service]\nExecStart\n"})), "not a systemd unit"),
        (unit(json!({"name": "a.service", "dropins": [{"name": "b"}]})), "ends in .conf"),
    ];
    for (text, expected) in cases {
        assert!(!judge(text.as_bytes()).0, "Ignition accepts {text}");
        let reason = check_ignition_override(&text).expect_err(&text);
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
#[ignore = "needs ignition-validate"]
fn what_ignition_accepts_is_accepted() {
    let cases = [
        source("data:,a%20b=c;d"),
        source("data:text/plain;charset=utf-8;base64,YQo="),
        source("https://example.com/a"),
        files(json!([{"path": "/a", "filesystem": "root", "append": [{"source": "data:,a"}, {"source": "data:,a"}]}])),
        config(
            json!({"networkd": {}, "storage": {"disks": [{"device": "/dev/sda", "partitions": [{"label": "var"}]}]}}),
        ),
        unit(json!({"name": "a@b.service", "contents": "# c\n[Service]\r\nExecStart=/bin/a \\\n  b\n\n; d\n"})),
    ];
    for text in cases {
        assert!(judge(text.as_bytes()).0, "Ignition refuses {text}");
        assert_eq!(check_ignition_override(&format!("\u{feff}{text}\r\n")), Ok(()));
    }
}

#[test]
fn a_misspelt_field_is_refused_and_no_value_is_repeated() {
    let reason = check_ignition_override(&files(json!([{"path": "/a", "contnets": {"source": "data:,a"}}])));
    assert!(reason.unwrap_err().contains("storage.files.0.contnets"));
    let reason = check_ignition_override(&config(json!({"passwd": {"users": "hunter2"}})));
    assert!(!reason.unwrap_err().contains("hunter2"));
}
