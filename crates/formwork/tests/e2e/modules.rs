//! A crate's source as modules, without its tests, and what each top-level module imports from the others.
//!
//! Paths are read from tokens, so those inside macros count too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// An item that is no module and no test.
pub struct Code {
    pub file: PathBuf,
    /// The path of the module that it is in. It is empty in the crate's root.
    pub module: Vec<String>,
    pub item: Item,
}

pub fn read_crate(src: &Path) -> Vec<Code> {
    let root = ["lib.rs", "main.rs"].map(|name| src.join(name)).into_iter().find(|path| path.exists()).unwrap();
    let mut code = Vec::new();
    read_items(parse(&root), &root, src, &[], &mut code);
    code
}

fn parse(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&text).unwrap().items
}

fn is_for_tests(item: &Item) -> bool {
    let attributes = |input: syn::parse::ParseStream<'_>| {
        let attributes = input.call(syn::Attribute::parse_outer)?;
        input.parse::<TokenStream>().map(|_| attributes)
    };
    let attributes = syn::parse::Parser::parse2(attributes, item.to_token_stream()).unwrap();
    attributes.iter().any(|it| it.path().is_ident("cfg") && it.parse_args::<syn::Ident>().is_ok_and(|it| it == "test"))
}

fn read_items(items: Vec<Item>, file: &Path, folder: &Path, module: &[String], code: &mut Vec<Code>) {
    for item in items.into_iter().filter(|item| !is_for_tests(item)) {
        let Item::Mod(inner) = item else {
            code.push(Code { file: file.into(), module: module.into(), item });
            continue;
        };
        let name = inner.ident.to_string();
        let folder = folder.join(&name);
        let module = [module, &[name]].concat();
        match inner.content {
            Some((_, items)) => read_items(items, file, &folder, &module, code),
            None => {
                let file = Some(folder.with_extension("rs")).filter(|it| it.exists()).unwrap_or(folder.join("mod.rs"));
                read_items(parse(&file), &file, &folder, &module, code);
            }
        }
    }
}

impl Code {
    /// Its words and signs, with `::` as one. Comments and literals are left out.
    pub fn words(&self) -> Vec<String> {
        let mut words = Vec::new();
        add_words(self.item.to_token_stream(), &mut words);
        words
    }

    /// The names in the crate's root that it reaches by `crate::` or `super::`.
    fn root_names(&self) -> Vec<String> {
        let words = self.words();
        let mut names = Vec::new();
        let mut rest = &words[..];
        while let [first, after @ ..] = rest {
            rest = match (first.as_str(), after) {
                ("crate", [colons, path @ ..]) if colons == "::" => follow(path, 0, &mut names),
                ("super", [colons, ..]) if colons == "::" => follow(rest, self.module.len(), &mut names),
                _ => after,
            };
        }
        names
    }
}

fn add_words(tokens: TokenStream, words: &mut Vec<String>) {
    let mut is_after_joined_colon = false;
    for token in tokens {
        let is_second_colon = is_after_joined_colon;
        is_after_joined_colon = false;
        match token {
            TokenTree::Group(group) => {
                let [open, close] = if group.delimiter() == Delimiter::Brace { ["{", "}"] } else { ["(", ")"] };
                words.push(open.into());
                add_words(group.stream(), words);
                words.push(close.into());
            }
            TokenTree::Punct(sign) if sign.as_char() == ':' && is_second_colon => words.last_mut().unwrap().push(':'),
            TokenTree::Punct(sign) => {
                is_after_joined_colon = sign.as_char() == ':' && sign.spacing() == proc_macro2::Spacing::Joint;
                words.push(sign.to_string());
            }
            TokenTree::Ident(word) => words.push(word.to_string()),
            TokenTree::Literal(_) => {}
        }
    }
}

/// Reads one path, or tree of paths, that starts `depth` modules below the root. Gives the words that follow it.
fn follow<'a>(words: &'a [String], depth: usize, root_names: &mut Vec<String>) -> &'a [String] {
    match words {
        [open, rest @ ..] if open == "{" => {
            let mut rest = rest;
            while rest[0] != "}" {
                rest = if rest[0] == "," { &rest[1..] } else { follow(rest, depth, root_names) };
            }
            &rest[1..]
        }
        [word, colons, rest @ ..] if word == "super" && colons == "::" => follow(rest, depth - 1, root_names),
        [word, rest @ ..] => {
            if depth == 0 {
                root_names.push(word.clone());
            }
            match rest {
                [colons, inner @ ..] if colons == "::" => follow(inner, depth + 1, root_names),
                [keyword, _alias, rest @ ..] if keyword == "as" => rest,
                _ => rest,
            }
        }
        [] => words,
    }
}

/// Each name that a `use` brings in, with the first step of its path after any `crate`.
fn imported(tree: &UseTree, first: Option<&syn::Ident>, found: &mut Vec<(String, String)>) {
    match tree {
        UseTree::Path(path) if path.ident == "crate" => imported(&path.tree, None, found),
        UseTree::Path(path) => imported(&path.tree, first.or(Some(&path.ident)), found),
        UseTree::Group(group) => group.items.iter().for_each(|tree| imported(tree, first, found)),
        UseTree::Name(name) => found.push((name.ident.to_string(), first.unwrap_or(&name.ident).to_string())),
        UseTree::Rename(name) => found.push((name.rename.to_string(), first.unwrap_or(&name.ident).to_string())),
        UseTree::Glob(_) => panic!("a crate's root names what it imports"),
    }
}

/// The name that an item of the crate's root defines, or adds methods to.
fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Impl(item) => match &*item.self_ty {
            syn::Type::Path(named) => &named.path.segments.last()?.ident,
            _ => return None,
        },
        _ => return None,
    };
    Some(name.to_string())
}

/// For each top-level module, the others that it imports, each with a file that does.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

/// What the root re-exports counts as its module's, and what the root defines counts as a module of its own.
fn imports(code: &[Code], modules: &BTreeSet<String>) -> Imports {
    let mut owners: BTreeMap<String, String> = modules.iter().map(|name| (name.clone(), name.clone())).collect();
    for Code { item, .. } in code.iter().filter(|it| it.module.is_empty()) {
        let mut names = Vec::new();
        if let Item::Use(item) = item {
            imported(&item.tree, None, &mut names);
            names.retain(|(_, module)| modules.contains(module));
        }
        names.extend(name_of(item).map(|name| (name.clone(), name)));
        for (name, owner) in names {
            owners.entry(name).or_insert(owner);
        }
    }
    let mut imports = Imports::new();
    for each in code {
        let (user, names) = match (each.module.first(), name_of(&each.item)) {
            (Some(module), _) => (module.clone(), each.root_names()),
            (None, Some(name)) => (owners[&name].clone(), names_used_in_root(&each.words(), modules)),
            (None, None) => continue,
        };
        for owner in names.iter().filter_map(|name| owners.get(name)).filter(|owner| **owner != user) {
            imports.entry(user.clone()).or_default().insert(owner.clone(), each.file.clone());
        }
    }
    imports
}

/// In the root a name needs no `crate::`. Fields, methods and variables that share a module's name are left out.
fn names_used_in_root(words: &[String], modules: &BTreeSet<String>) -> Vec<String> {
    let is_use = |around: &&[String]| {
        let [before, word, after] = around else { return false };
        before != "." && before != "::" && after != ":" && (after == "::" || !modules.contains(word))
    };
    words.windows(3).filter(is_use).map(|around| around[1].clone()).collect()
}

fn reaches(imports: &Imports, from: &str, to: &str) -> bool {
    let mut seen = BTreeSet::from([from]);
    let mut waiting = vec![from];
    while let Some(module) = waiting.pop() {
        let next = imports.get(module).into_iter().flat_map(BTreeMap::keys);
        waiting.extend(next.map(String::as_str).filter(|next| seen.insert(next)));
    }
    seen.contains(to)
}

/// Every import that is part of a circle, as `user -> used (file)`.
pub fn circular_imports(src: &Path) -> Vec<String> {
    let code = read_crate(src);
    let modules: BTreeSet<String> = code.iter().filter_map(|it| it.module.first().cloned()).collect();
    let imports = imports(&code, &modules);
    let mut found = Vec::new();
    for (user, used) in &imports {
        // The root's own items may name each other, as those of any one module may.
        let between_modules = used.iter().filter(|(used, _)| modules.contains(user) || modules.contains(*used));
        for (used, file) in between_modules.filter(|(used, _)| reaches(&imports, used, user)) {
            found.push(format!("{user} -> {used} ({})", file.strip_prefix(src).unwrap().display()));
        }
    }
    found
}
