//! Kernel arguments, which reach the kernel through GRUB, ISOLINUX or iPXE, each with a syntax of its own.

/// CoreOS leaves about 1,000 bytes for them in each boot menu.
const ROOM: usize = 900;

/// Why some boot loader could not pass these arguments on as they are, by the argument's place.
pub fn check<S: AsRef<str>>(arguments: &[S]) -> Vec<(usize, String)> {
    let mut problems = Vec::new();
    let mut length = 0;
    for (place, argument) in arguments.iter().map(AsRef::as_ref).enumerate() {
        let fitted = length <= ROOM;
        length += for_grub(argument).len().max(argument.len()) + 1;
        let is_operator = |word: &str| [";", "&&", "||"].contains(&word) || word.starts_with('#');
        let problem = if argument.contains(char::is_control) {
            "holds a line break or another control character".into()
        } else if argument.contains("${") {
            "holds `${`, which iPXE would replace with one of its settings".into()
        } else if argument.split(' ').any(is_operator) || argument.ends_with('\\') {
            "would be read by iPXE as script: it has a lone `;`, `&&` or `||`, a leading `#` or a final `\\`".into()
        } else if argument.matches('"').count() % 2 == 1 {
            "has a double quote that is not closed".into()
        } else if fitted && length > ROOM {
            format!("does not fit: a boot image has room for {ROOM} bytes of kernel arguments in all")
        } else {
            continue;
        };
        problems.push((place, problem));
    }
    problems
}

/// One word of GRUB's script. Double quotes only group, for the kernel too; GRUB puts them back around a word with spaces.
pub fn for_grub(argument: &str) -> String {
    let bare = argument.replace('"', "");
    if bare.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:/@=+%".contains(c)) {
        bare
    } else {
        format!("'{}'", bare.replace('\'', r"'\''"))
    }
}

/// The arguments as they go in the boot menu at `path`, each after a space.
pub fn for_menu(path: &str, arguments: &[String]) -> String {
    let spell = if path.ends_with("grub.cfg") { for_grub } else { str::to_owned };
    arguments.iter().map(|argument| format!(" {}", spell(argument))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grub_expands_nothing() {
        assert_eq!(for_grub("console=ttyS0,115200n8"), "console=ttyS0,115200n8");
        assert_eq!(for_grub("memmap=4G$0x1000;halt"), "'memmap=4G$0x1000;halt'");
        assert_eq!(for_grub(r#"note="it's 5%""#), r"'note=it'\''s 5%'");
    }

    #[test]
    fn what_a_loader_would_take_for_script_is_refused() {
        for bad in ["a=\"1\nshell\"", "a=${net0/mac}", "||", "a=\"x ; shell y\"", "#a", "a\\", "a=\"", &"x".repeat(901)]
        {
            assert_eq!(check(&["quiet", bad, "ok"]).iter().map(|p| p.0).collect::<Vec<_>>(), [1], "{bad}");
        }
        assert_eq!(check(&["a=$(id)", "b=../c", "d=\"e f\"", "g=50%", "h=i;j"]), []);
    }
}
