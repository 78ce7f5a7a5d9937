//! Slow variants, which only `cargo xtask test --full` tries.

pub fn is_full() -> bool {
    std::env::var_os("FORMWORK_TEST_FULL").is_some()
}
