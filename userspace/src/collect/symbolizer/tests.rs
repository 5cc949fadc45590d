use super::*;
use crate::collect::aggregate::replay;

#[test]
fn native_kernel_and_interpreted_frames_get_their_names() {
    let (module, address) = replay::own_code(replay::callee);
    let mut symbolizer = Symbolizer::default();
    symbolizer.add(&[
        Frame::Native { module, address },
        Frame::Kernel { function: "futex_wait".into() },
        Frame::Python(PythonFrame {
            function: "solve".into(),
            file: "heat.py".into(),
            line: Some(12),
        }),
        Frame::Unknown,
    ]);
    let code = symbolizer.code();
    let describe = |location: &Location| {
        let frame = location.frames.last()?;
        let module = code.paths[location.module?].rsplit('/').next()?;
        Some((code.functions[frame.function?].name.rsplit("::").next()?, module, frame.line))
    };
    let found: Vec<_> = code.locations.iter().map(describe).collect();
    assert_eq!(found[0].map(|(function, ..)| function), Some("callee"));
    let others =
        [Some(("futex_wait", "[kernel]", None)), Some(("solve", "heat.py", Some(12))), None];
    assert_eq!(found[1..], others);
}
