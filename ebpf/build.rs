//! Compiles the XDP programs' variants, the filter that counts at a port, and the tracepoints' programs.

use std::path::PathBuf;
use std::{env, process};

const OBJECTS: [(&str, &str, &[&str]); 9] = [
    ("src/redirect.bpf.c", "plain.o", &[]),
    ("src/redirect.bpf.c", "in-place.o", &["-DIN_PLACE"]),
    ("src/redirect.bpf.c", "nic-stamps.o", &["-DNIC_STAMPS"]),
    ("src/redirect.bpf.c", "nic-stamps-in-place.o", &["-DNIC_STAMPS", "-DIN_PLACE"]),
    ("src/bare.bpf.c", "bare.o", &[]),
    ("src/bare.bpf.c", "bare-trim.o", &["-DTRIM"]),
    ("src/bare.bpf.c", "bare-drop.o", &["-DDROP"]),
    ("src/tap.bpf.c", "tap.o", &[]),
    ("src/tracepoints.bpf.c", "tracepoints.o", &[]),
];

fn main() {
    // Debian keeps <asm/types.h> in a folder that clang doesn't search when its target is BPF.
    let headers = format!("-I/usr/include/{}-linux-gnu", env::consts::ARCH);
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=src/drops.bpf.h\ncargo::rerun-if-changed=src/stalls.bpf.h");
    for (source, object, defines) in OBJECTS {
        println!("cargo::rerun-if-changed={source}");
        let mut builder = libbpf_cargo::SkeletonBuilder::new();
        builder
            .source(source)
            .obj(folder.join(object))
            .clang_args(["-Wall", "-Werror", &headers].iter().chain(defines));
        if let Err(error) = builder.build() {
            eprintln!("cannot build {source}: {error:#}");
            process::exit(1);
        }
    }
}
