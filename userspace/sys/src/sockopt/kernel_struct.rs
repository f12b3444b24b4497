//! Declares the kernel's structs that `libc` lacks.

/// A `repr(C)` struct of integers, with a test that each field lies where the kernel's header has it.
/// The test skips fields whose names start with `_`, which stand for bit-fields and flexible arrays.
macro_rules! kernel_struct {
    ($header:literal: $($(#[$doc:meta])* struct $name:ident = $c_name:ident { $($field:ident: $type:ty,)+ })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub(super) struct $name {
            $(pub(super) $field: $type,)+
        }

        $crate::sockopt::plain!($name);

        #[test]
        fn $c_name() {
            let fields = [$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())),+];
            $crate::sockopt::kernel_struct::assert_fields($header, stringify!($c_name), &fields);
        }
    )+};
}
pub(crate) use kernel_struct;

/// Each field is a name, an offset and a size.
#[cfg(test)]
pub(crate) fn assert_fields(header: &str, name: &str, fields: &[(&str, usize, usize)]) {
    let mut conditions = Vec::new();
    for (field, offset, size) in fields.iter().filter(|(field, ..)| !field.starts_with('_')) {
        conditions.push(format!("__builtin_offsetof(struct {name}, {field}) == {offset}"));
        conditions.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
    }
    assert_in_c(header, &conditions);
}

/// Has clang, which the build needs anyway, check each condition.
#[cfg(test)]
pub(crate) fn assert_in_c(header: &str, conditions: &[String]) {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let mut clang = Command::new("clang");
    clang.args(["-fsyntax-only", "-include", header, "-x", "c", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut clang = clang.spawn().expect("clang is installed");
    let mut source = clang.stdin.take().expect("its input is piped");
    for condition in conditions {
        writeln!(source, "_Static_assert({condition}, \"\");").expect("clang reads its input");
    }
    drop(source);
    let output = clang.wait_with_output().expect("clang ends");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
