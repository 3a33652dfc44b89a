fn main() -> std::process::ExitCode {
    ktrail::main()
}
