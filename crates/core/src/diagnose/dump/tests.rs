use formwork_api::operator::Diagnosis;
use serde_json::json;

use super::*;
use crate::diagnose::{diagnose, tests::status};

fn read(bytes: impl AsRef<[u8]>) -> Result<Facts, String> {
    let mut dump = Dump::default();
    dump.read(bytes.as_ref()).and_then(|()| dump.finish()).map_err(|error| error.to_string())
}

#[test]
fn every_form_of_a_dump_reads_the_same() {
    let status = status(&["Degraded=True 10:00 Odd naïve"]);
    let object = |name| json!({"kind": "ClusterOperator", "metadata": {"name": name}, "status": status});
    let bare = |name| json!({"metadata": {"name": name}, "status": status});
    let a = object("a");
    let b = object("b");
    let other = json!({"kind": "ClusterVersion", "metadata": {"name": "version"}});
    let yaml = |value: &serde_json::Value| crate::yaml::to_string(value).unwrap();
    let list = yaml(&json!({"kind": "List", "items": [a, other, b]}));
    let forms: [Vec<u8>; 9] = [
        format!("```yaml\n{list}```\n").into(),
        list.clone().into(),
        format!("\u{feff}{}", list.replace('\n', "\r\n")).into(),
        format!("\u{feff}{list}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        list.replace("\"True\"", "true").replace("'True'", "true").into(),
        format!("---\n{}---\n{}---\n", yaml(&a), yaml(&b)).into(),
        json!({"kind": "ClusterOperatorList", "items": [bare("a"), bare("b")]}).to_string().into(),
        format!("{a:#}\n{b:#}\n").into(),
        json!([a, b]).to_string().into(),
    ];
    for form in forms {
        let expected = ["a", "b"].map(|name| (name.to_owned(), status.clone()));
        assert_eq!(read(&form).unwrap().operators, expected.into(), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn a_dump_that_cannot_be_read_says_why_and_is_never_healthy() {
    let twice = "{kind: ClusterOperator, metadata: {name: dns, uid: a}}\n---\n\
                 {kind: ClusterOperator, metadata: {name: dns, uid: b}}";
    for (text, why) in [
        ("", "holds no ClusterOperator"),
        ("kind: List\nitems: []", "holds no ClusterOperator"),
        ("NAME  VERSION  AVAILABLE  PROGRESSING\ndns  4.18.1  True  False", "the row of dns on line 2 lacks"),
        ("ERROR Bootstrap failed to complete: timed out\nFATAL Bootstrap failed to complete", "to complete: timed out"),
        ("k\0i\0n\0d\0", "save it as UTF-8"),
        ("{\"kind\": ", "not YAML or JSON"),
        ("kind: ClusterOperator", "has no metadata.name"),
        ("kind: ClusterOperator\nmetadata: {name: dns}\nstatus: {conditions: [{reason: X}]}", "no type or status"),
        ("kind: ClusterOperator\nmetadata: {name: dns}\nstatus: {conditions: fine}", "must be a list"),
        ("kind: clusteroperator\nstatus: {conditions: [{type: Degraded, status: true}]}", "must be ClusterOperator"),
        (twice, "mixes clusters"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(why), "{text:?}: {error}");
    }
}

#[test]
fn a_node_in_a_dump_is_a_finding_unless_it_is_ready_or_cordoned() {
    let node = |name, ready, cordoned| {
        let conditions = json!([{"type": "Ready", "status": ready, "reason": "NodeStatusUnknown"}]);
        json!({"kind": "Node", "metadata": {"name": name}, "spec": {"unschedulable": cordoned},
               "status": {"conditions": conditions}})
    };
    let status = status(&["Degraded=True 10:00 Few 1 of 2 requested instances are unavailable"]);
    let operator = json!({"kind": "ClusterOperator", "metadata": {"name": "console"}, "status": status});
    let dump =
        json!([node("w-0", "True", false), node("w-1", "Unknown", false), node("w-2", "Unknown", true), operator]);
    let [cause] = &diagnose(&read(dump.to_string()).unwrap()).causes[..] else { panic!() };
    assert_eq!(cause.summary, "Node w-1 is not ready: its kubelet has stopped reporting");
    assert_eq!(cause.operators, ["console"]);
}

fn answer(text: &str) -> Diagnosis {
    diagnose(&read(text).unwrap_or_else(|error| panic!("{error}:\n{text}")))
}

/// Each cause's summary and operators.
fn causes(text: &str) -> Vec<String> {
    answer(text).causes.iter().map(|cause| format!("{} [{}]", cause.summary, cause.operators.join(" "))).collect()
}

/// One cluster in every form. Its wildcard record is missing, which some forms show only on a message's second line.
const FORMS: [&str; 8] = [
    include_str!("samples/list.yaml"),
    include_str!("samples/list.json"),
    include_str!("samples/table.txt"),
    include_str!("samples/describe.txt"),
    include_str!("samples/installer-terminal.txt"),
    include_str!("samples/installer-pipe.txt"),
    include_str!("samples/installer-file.txt"),
    include_str!("samples/must-gather.txt"),
];
const CAUSE: &str = "Names under *.apps.shop.example.org do not resolve [console ingress]";
const HEALTHY: &str =
    "kind: ClusterOperator\nmetadata: {name: etcd}\nstatus: {conditions: [{type: Available, status: true}]}\n";

#[test]
fn every_form_gives_the_same_cause_however_it_is_pasted() {
    for form in FORMS {
        let prefixed = |prefix: &str| form.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>();
        let other_output = "NAME   CONFIG   UPDATED   UPDATING   DEGRADED\nworker   False   True   True   2   0   5d\n\
                            error: the server doesn't have a resource type \"cos\"\n{\"an\": \"answer\"}\n{oops\n";
        for pasted in [
            form.to_owned(),
            format!("[kim@bastion ~]$ oc get co\n{form}[kim@bastion ~]$ "),
            format!("PS C:\\> oc get co\r\n{}PS C:\\>", form.replace('\n', "\r\n")),
            format!("{other_output}$ oc get co\n{form}{other_output}"),
            format!("Hello: this is what I get.\n\n```console\n{form}```\n- Any idea: why?\n"),
            format!("On Monday, Kim wrote:\n{}\nThanks", prefixed("> ")),
            format!("> See below.\n{}", prefixed("> > ")),
            prefixed(">"),
            format!("It says:\n\n{}", prefixed("    ")),
            format!("\u{1b}[1;32m$\u{1b}[0m oc\n{}", form.replace("ERROR", "\u{1b}[31mERROR\u{1b}[0m")),
            form.replace("  ", "\u{a0} "),
            form.replace('\n', "\r"),
            form.repeat(2),
        ] {
            assert_eq!(causes(&pasted), [CAUSE], "{pasted}");
        }
    }
}

#[test]
fn forms_can_be_mixed_in_any_order() {
    for first in FORMS {
        for second in FORMS {
            assert_eq!(causes(&format!("{first}$ next\n{second}")), [CAUSE], "{first}{second}");
        }
    }
}

#[test]
fn a_later_row_counts_unless_it_only_repeats_a_fuller_account() {
    let repeated = format!("{}console 4.18.3 False False False 3h RouteHealthAvailable: failed...\n", FORMS[0]);
    assert_eq!(causes(&repeated), [CAUSE]);
    assert_eq!(
        causes(&format!("{}$ oc get co -o name\nclusteroperator.config.openshift.io/etcd\n", FORMS[2])),
        [CAUSE]
    );
    let mended = "console 4.18.3 True False False 1m\ningress 4.18.3 True False False 1m\n";
    for form in FORMS {
        assert!(answer(&format!("{form}{mended}")).healthy, "{form}");
        assert_eq!(causes(&format!("{mended}{form}")), [CAUSE], "{form}");
    }
}

#[test]
fn a_table_is_read_without_its_heading_its_columns_or_its_messages() {
    let squeezed: Vec<String> =
        FORMS[2].lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(causes(&squeezed.join("\n")), [CAUSE]);
    assert_eq!(causes(&squeezed[1..].join("\n\n")), [CAUSE]);
    assert_eq!(causes(&FORMS[2].replace("\ningress", "\nclusteroperator.config.openshift.io/ingress")), [CAUSE]);
    let old = "NAME      VERSION   AVAILABLE   PROGRESSING   DEGRADED   SINCE\n\
               dns       4.6.1     True        False         False      2d\n\
               storage                                       True\n\
               insights\n";
    let expected = [
        "The input shows a fault in storage, but no message that says why [storage]",
        "No status is known for insights [insights]",
    ];
    assert_eq!(causes(old), expected);
}

#[test]
fn a_cause_says_whose_messages_the_table_cut_short() {
    let evidence = &answer(FORMS[2]).causes[0].evidence;
    assert!(evidence[0].starts_with("console (Available=False since 3h4m ago): "), "{evidence:?}");
    assert!(evidence[2].starts_with("the table cuts short the messages of console and ingress"), "{evidence:?}");
    assert_eq!(answer(FORMS[3]).causes[0].evidence.len(), 2);
}

#[test]
fn the_age_in_a_table_tells_a_start_from_a_stall() {
    assert!(causes("console False True False 9m Working toward 4.18.3")[0].starts_with("Still waiting"));
    assert!(causes("console False True False 2d3h Working toward 4.18.3")[0].contains("has taken longer"));
}

#[test]
fn nodes_are_read_from_their_table_and_their_description() {
    let operator = "console 4.18.3 False False False 1h 0 replicas available\n";
    let table = "NAME STATUS ROLES AGE VERSION\nw-0 Ready worker 3d v1.31.2\nw-1 NotReady worker 3d v1.31.2\n\
                 w-2 NotReady,SchedulingDisabled worker 3d v1.31.2\n";
    assert_eq!(causes(&format!("{table}{operator}")), ["Node w-1 is not ready [console]"]);
    let date = "Tue, 04 Mar 2025 10:00:00 +0000";
    let described = format!(
        "Name: w-1\nRoles: worker\nUnschedulable: false\nConditions:\n  Type Status\n  \
         Ready Unknown {date} {date} NodeStatusUnknown Kubelet stopped posting node status.\nEvents: <none>\n"
    );
    let expected = ["Node w-1 is not ready: its kubelet has stopped reporting [console]"];
    assert_eq!(causes(&format!("{operator}{described}")), expected);
}

#[test]
fn only_the_installers_last_attempt_counts_and_a_failed_one_is_never_healthy() {
    let again = format!("{}INFO Waiting up to 40m0s for the cluster to initialize...\n", FORMS[4]);
    assert_eq!(causes(&again), [CAUSE]);
    let message_tail = "FATAL failed to initialize the cluster: Cluster operators dns, storage are not available\n";
    let expected = ["The input shows a fault in dns and storage, but no message that says why [dns storage]"];
    assert_eq!(causes(&format!("{again}{message_tail}")), expected);
    assert!(read(format!("{again}INFO Install complete!\n")).unwrap_err().contains("no ClusterOperator"));
    let slow = answer("INFO Cluster operator network Progressing is True with Deploying: awaiting 1 nodes");
    assert_eq!(slow.causes[0].evidence, ["network (Progressing=True): awaiting 1 nodes"]);
    assert_eq!(causes(&format!("\"stderr\": \"{}\"", FORMS[5].replace('\n', "\\n"))), [CAUSE]);
}

#[test]
fn what_cannot_be_read_never_leaves_the_answer_healthy() {
    assert!(answer(HEALTHY).healthy);
    let sound = r#"{"kind": "ClusterOperator", "metadata": {"name": "dns"}, "status": {"conditions": [
        {"type": "Available", "status": "True"}, {"type": "Degraded", "status": "True"}]}}"#;
    let changes = [
        ("\"ClusterOperator\"", "\"ClusterOperater\""),
        ("\"ClusterOperator\"", "\"Cluster Operator\""),
        ("\"ClusterOperator\"", "7"),
        ("\"kind\"", "\"Kind\""),
        ("\"name\"", "\"nom\""),
        ("\"Degraded\"", "\"Degarded\""),
        ("\"Degraded\"", "\"Degraded\", \"type\": \"Other\""),
        ("\"True\"}]", "\"Ture\"}]"),
        ("\"True\"}]", "\"False\"}, {\"type\": \"Degraded\", \"status\": \"True\"}]"),
        ("]}}", ""),
        ("{\"kind", "$ {\"kind"),
    ];
    let mut damaged: Vec<String> = changes.iter().map(|(from, to)| sound.replace(from, to)).collect();
    damaged.extend(
        [
            "...\n    status: \"True\"\n    type: Degraded\n",
            "kind: ClusterOperator\nmetadata: {name: dns}\nstatus: {conditions: [{type: Degraded",
            "dns 4.18.3 True False Tru 3h",
            "NAME VERSION AVAILABLE PROGRESSING DEGRADED\ndns  4.18.3  True      False",
            "Conditions:\n  Status: True\n  Type: Degraded\n",
            "Name: dns\nKind: ClusterOperator\nConditions:\n  Status: True\n  Type: Available\n  Message: it is",
            "ERROR Cluster operator dns Degraded is Tru",
        ]
        .map(str::to_owned),
    );
    for text in damaged {
        let found = causes(&format!("{HEALTHY}---\n{text}"));
        assert_eq!(found, ["Part of the input cannot be read, and may hold an unhealthy operator []"], "{text}");
        assert!(read(&text).is_err(), "{text}");
    }
    let spaced = sound.replace("ClusterOperator", " ClusterOperator ").replace("\"Degraded", "\" Degraded");
    assert_eq!(answer(&format!("{HEALTHY}{spaced}")).causes[0].operators, ["dns"]);
}

#[test]
fn a_text_that_is_cut_off_anywhere_is_read_without_a_panic_and_keeps_what_it_has_shown() {
    for form in FORMS {
        let shown = form.find("no such host").unwrap();
        for end in (0..form.len()).step_by(7) {
            let is_healthy = read(&form[..end]).is_ok_and(|facts| diagnose(&facts).healthy);
            assert!(!is_healthy || end < shown, "{}", &form[..end]);
        }
    }
}

#[test]
fn input_past_a_limit_is_refused_and_what_no_diagnosis_reads_does_not_count() {
    let rows: String = (0..=MOST_OBJECTS).map(|n| format!("op{n} 4.18.3 True False False 1h\n")).collect();
    let long: String = (0..200).map(|n| format!("op{n} 4.18.3 True False True 1h {}\n", "x".repeat(16_000))).collect();
    for text in [format!("[{}0]", "{},".repeat(200_000)), rows, long, "type: Degraded\n".repeat(MOST_UNREAD + 1)] {
        assert!(read(&text).unwrap_err().contains("too large"), "{}", &text[..30]);
    }
    let node = format!(r#"{{"kind": "Node", "metadata": {{"name": "w"}}, "images": [{}0]}}"#, "0,".repeat(300_000));
    assert!(answer(&format!("{node}\n{HEALTHY}")).healthy);
}

#[test]
fn thousands_of_operators_bring_one_cause_each_at_most() {
    let row = |n| format!("op{n} 4.18.3 True False True 1h node a-{n} not ready, node b-{n} not ready\n");
    assert_eq!(answer(&(0..3000).map(row).collect::<String>()).causes.len(), 3000);
}

#[test]
fn a_table_that_a_terminal_has_wrapped_reads_as_the_whole_one() {
    let row = |name: &str, cells: &str| format!("{name:43}{cells}\n");
    let long =
        "EtcdMembersDegraded: 2 of 3 members are available, master-1 is unhealthy; see the dns operator. ".repeat(3);
    let table = [
        row("NAME", "VERSION   AVAILABLE   PROGRESSING   DEGRADED   SINCE   MESSAGE"),
        row("console", &format!("          False       True          True       170m    {}", long.trim())),
        row("dns", "4.18.12   True        False         False      3h"),
        row("etcd", &format!("4.18.12   True        False         True       3h      {}", long.trim())),
        row("network", "4.18.12   True        False         False      3h"),
    ]
    .concat();
    let whole = read(&table).unwrap();
    for width in 80..200 {
        let pieces = table.lines().flat_map(|line| line.as_bytes().chunks(width));
        let wrapped = read(pieces.flat_map(|piece| [piece, b"\n"].concat()).collect::<Vec<u8>>()).unwrap();
        assert_eq!((&wrapped.operators, wrapped.unread.len()), (&whole.operators, 0), "{width}");
    }
    let twice = read(format!("{table}$ oc get co\n{table}$\n")).unwrap();
    assert_eq!(twice.operators, whole.operators);
}

#[test]
fn a_failing_cluster_version_is_never_healthy() {
    let row = |status: &str| {
        format!("NAME VERSION AVAILABLE PROGRESSING SINCE STATUS\nversion 4.18.3 True True 73m {status}\n")
    };
    let object = |status: &str| {
        format!(
            "---\nkind: ClusterVersion\nstatus: {{conditions: [{{type: Failing, status: '{status}', message: dns is degraded}}]}}\n"
        )
    };
    let failing = row("Unable to apply 4.19.1: dns is degraded");
    for text in [&failing, &object("True")] {
        let causes = answer(&format!("{text}---\n{HEALTHY}")).causes;
        assert!(causes.len() == 1 && causes[0].evidence[0].ends_with("dns is degraded"), "{text}");
        assert_eq!(self::causes(&format!("{text}---\n{}", FORMS[2])), [CAUSE]);
    }
    for text in [row("Working towards 4.19.1"), object("False"), failing + &row("Cluster version is 4.19.1")] {
        assert!(answer(&format!("{text}---\n{HEALTHY}")).healthy, "{text}");
    }
}
