//! Imports run one way: no files of a crate import each other in a circle, and neither do its folders.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The crates under `userspace/` that are held to the rule.
const CRATES: [&str; 8] = ["core", "sys", "datapath", "engine", "peers", "report", "trace", "cli"];

type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

fn read_modules(folder: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        let is_parent = ["lib", "main", "mod"].contains(&name.as_str());
        let module = if is_parent { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            modules.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// Words, `::` and single marks, without comments and unit tests.
fn tokens(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let mut tokens = Vec::new();
    for line in code.lines() {
        let mut rest = line.split("//").next().unwrap().trim();
        while let Some(first) = rest.chars().next() {
            let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
            let length = if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// Reads one path, or a tree of them in braces, from the start of `tokens`. Returns the tokens after it.
fn read_paths<'a>(mut tokens: &'a [&'a str], mut path: Module, paths: &mut Vec<Module>) -> &'a [&'a str] {
    while let [token, rest @ ..] = tokens {
        tokens = rest;
        match *token {
            "{" => {
                while !matches!(tokens, [] | ["}", ..]) {
                    tokens = read_paths(tokens, path.clone(), paths);
                    if let ["as", _, rest @ ..] = tokens {
                        tokens = rest;
                    }
                    tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
                }
                return tokens.get(1..).unwrap_or_default();
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.into()),
        }
        match tokens.strip_prefix(&["::"]) {
            Some(rest) => tokens = rest,
            None => break,
        }
    }
    paths.push(path);
    tokens
}

/// The modules that each module names, in `use` or in its code.
fn imports(modules: &BTreeMap<Module, String>) -> Graph {
    let mut graph = Graph::new();
    for (module, source) in modules {
        let tokens = tokens(source);
        let mut paths = Vec::new();
        for (at, pair) in tokens.windows(2).enumerate() {
            let begins_path = pair[1] == "::" && (at == 0 || tokens[at - 1] != "::");
            let is_child = || modules.contains_key(&[module, &[pair[0].to_owned()][..]].concat());
            if begins_path && (["crate", "super", "self"].contains(&pair[0]) || is_child()) {
                read_paths(&tokens[at..], module.clone(), &mut paths);
            }
        }
        for mut path in paths {
            while !path.is_empty() && !modules.contains_key(&path) {
                path.pop();
            }
            if path != *module {
                graph.entry(module.clone()).or_default().insert(path);
            }
        }
    }
    graph
}

/// The same imports, between the files and folders that lie side by side in one folder.
fn between_folders(files: &Graph) -> Graph {
    let mut graph = Graph::new();
    for (from, targets) in files {
        for to in targets {
            if let Some(level) = from.iter().zip(to).position(|(a, b)| a != b) {
                graph.entry(from[..=level].to_vec()).or_default().insert(to[..=level].to_vec());
            }
        }
    }
    graph
}

/// Takes away the modules that import nothing that is left. Any that remain lead into a circle.
fn circle(mut graph: Graph) -> Option<String> {
    while let Some(leaf) = graph.keys().find(|module| graph[*module].iter().all(|to| !graph.contains_key(to))) {
        graph.remove(&leaf.clone());
    }
    let mut walk = vec![graph.keys().next()?];
    loop {
        let next = graph[*walk.last()?].iter().find(|to| graph.contains_key(*to))?;
        let start = walk.iter().position(|module| *module == next);
        walk.push(next);
        if let Some(start) = start {
            return Some(walk[start..].iter().map(|module| module.join("::")).collect::<Vec<_>>().join(" -> "));
        }
    }
}

#[test]
fn imports_run_one_way() {
    let mut faults = Vec::new();
    for name in CRATES {
        let mut modules = BTreeMap::new();
        read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src"), &[], &mut modules);
        let files = imports(&modules);
        assert!(!files.is_empty(), "no imports were found in {name}");
        faults.extend(circle(between_folders(&files)).map(|circle| format!("{name}: folders {circle}")));
        faults.extend(circle(files).map(|circle| format!("{name}: files {circle}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_planted_circle_is_found() {
    let graph = |files: &[(&str, &str)]| {
        let module = |(path, source): &(&str, &str)| (path.split('/').map(String::from).collect(), (*source).into());
        imports(&files.iter().map(module).collect())
    };
    let files = graph(&[("a", "use crate::{c::C as D, b::{self, B}};"), ("b", "fn f() { super::a::g() }"), ("c", "")]);
    assert_eq!(circle(files).as_deref(), Some("a -> b -> a"));

    let files = graph(&[("x/a", "use crate::y::b::B;"), ("y/b", "// crate::x::a"), ("y/c", "use crate::x::a::A;")]);
    assert_eq!(circle(between_folders(&files)).as_deref(), Some("x -> y -> x"));
    assert_eq!(circle(files), None);
}
