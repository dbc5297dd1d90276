#[test]
fn uses_a_dependency() {
    assert_eq!(itoa::Buffer::new().format(42), "42");
}
