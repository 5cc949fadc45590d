fn main() -> std::process::ExitCode {
    sonde::main()
}
