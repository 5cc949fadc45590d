//! Symbol names as their author wrote them.

use super::demangle::{self, demangled};

/// What compilers append to a copy or a rarely run part of a function, which is still that function.
const SAME_FUNCTION: [&str; 6] = ["cold", "constprop", "isra", "lto_priv", "llvm", "localalias"];

/// Longer names are left as they are: demangling can multiply their length.
const MAX_MANGLED_BYTES: usize = 4096;

pub fn readable(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    let name = without_suffixes(&symbol);
    if name.len() > MAX_MANGLED_BYTES {
        return name.to_owned();
    }
    if let Some((Some(host), own)) = contained(name) {
        return format!("{host}::{own}");
    }
    fortran(name).or_else(|| demangled(name)).unwrap_or_else(|| name.to_owned())
}

/// Makes [`readable`] quicker for these symbols.
pub fn prepare<'a>(symbols: impl Iterator<Item = &'a [u8]>) {
    let names = symbols.map(|symbol| without_suffixes(&String::from_utf8_lossy(symbol)).to_owned());
    demangle::prepare(names.filter(|name| name.len() <= MAX_MANGLED_BYTES));
}

/// Splits the symbol of a procedure that another contains into its host, if it names that, and its own name.
/// These are the forms of GCC, flang and Intel's compiler.
pub fn contained(symbol: &str) -> Option<(Option<String>, &str)> {
    let name = without_suffixes(symbol);
    let is_name = |text: &str| {
        !text.is_empty() && text.bytes().all(|own| own.is_ascii_alphanumeric() || own == b'_')
    };
    if let Some((own, number)) = name.split_once('.') {
        let is_numbered = !number.is_empty() && number.bytes().all(|digit| digit.is_ascii_digit());
        return (is_numbered && is_name(own) && !own.starts_with('_')).then_some((None, own));
    }
    let (host, own) = match name.strip_prefix("_Q") {
        Some(rest) => rest.split_once('P').filter(|(host, _)| host.contains('F'))?,
        None => {
            name.strip_suffix('_')?.split_once("_IP_").filter(|(host, _)| !host.starts_with('_'))?
        }
    };
    let parts =
        host.split(['M', 'F']).flat_map(|part| part.split("_mp_")).filter(|part| !part.is_empty());
    let host = parts.collect::<Vec<_>>().join("::");
    let is_fortran = is_name(own) && !own.contains(|letter: char| letter.is_ascii_uppercase());
    is_fortran.then_some((Some(if host.is_empty() { "main".into() } else { host }), own))
}

pub fn is_cold(symbol: &[u8]) -> bool {
    symbol.split(|&letter| letter == b'.').skip(1).any(|part| part == b"cold")
}

/// Strips a demangled C++ name of its parameters, its result and its last template arguments.
pub fn unqualified(name: &str) -> &str {
    // This finds the start of the brackets that `text` ends in.
    let opening = |text: &str, open, close| {
        let mut depth = 0;
        text.ends_with(close).then_some(())?;
        text.rfind(|letter| {
            depth += i32::from(letter == close) - i32::from(letter == open);
            depth == 0
        })
    };
    let whole = name.trim_end_matches(" const");
    let Some(name) = opening(whole, '(', ')').map(|at| &whole[..at]) else { return name };
    // Only a template's name says what it returns.
    let Some(name) = opening(name, '<', '>').map(|at| &name[..at]) else { return name };
    let mut depth = 0;
    let space = name.rfind(|letter| {
        depth += i32::from(matches!(letter, '>' | ')')) - i32::from(matches!(letter, '<' | '('));
        depth == 0 && letter == ' '
    });
    space.map_or(name, |at| &name[at + 1..])
}

fn without_suffixes(mut name: &str) -> &str {
    loop {
        let unnumbered = match name.rsplit_once('.') {
            Some((rest, number)) if number.bytes().all(|digit| digit.is_ascii_digit()) => rest,
            _ => name,
        };
        match unnumbered.rsplit_once('.') {
            Some((rest, suffix)) if SAME_FUNCTION.contains(&suffix) => name = rest,
            _ => return name,
        }
    }
}

/// Demangles a module procedure from gfortran, flang or Intel's compiler.
fn fortran(name: &str) -> Option<String> {
    let (module, procedure) = None
        .or_else(|| name.strip_prefix("__")?.split_once("_MOD_"))
        .or_else(|| name.strip_prefix("_QM")?.split_once('P'))
        .or_else(|| {
            name.strip_suffix('_').filter(|_| !name.starts_with('_'))?.split_once("_mp_")
        })?;
    Some(format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_doubles_at_each_step_stays_mangled() {
        let doubling = |steps| {
            let earlier = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().take(steps);
            let pairs: String = earlier.map(|last| format!("S_IS{last}_S{last}_E")).collect();
            format!("_Z1f1pIiiE{pairs}")
        };
        assert_eq!(
            readable(doubling(1).as_bytes()),
            "f(p<int, int>, p<p<int, int>, p<int, int> >)"
        );
        assert_eq!(readable(doubling(36).as_bytes()), doubling(36));
    }

    #[test]
    fn names_of_each_language_are_readable() {
        for (symbol, name) in [
            ("_ZN4grid4haloEi", "grid::halo(int)"),
            ("_ZN4grid4haloEi.isra.0.cold", "grid::halo(int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            (
                "_ZSt4swapIdENSt9enable_ifIXsrSt6__and_IJSt6__not_ISt15__is_tuple_likeIT_EEEE5valueEvE4typeERS4_S9_",
                "std::swap<double>",
            ),
            ("__solver_MOD_relax", "solver::relax"),
            ("_QMsolverPrelax", "solver::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("_QMsolverFrelaxPinner", "solver::relax::inner"),
            ("solver_mp_relax_IP_inner_", "solver::relax::inner"),
            ("step.constprop.3", "step"),
            ("step.part.0", "step.part.0"),
            ("main.(*T).run", "main.(*T).run"),
        ] {
            assert_eq!(readable(symbol.as_bytes()), name);
        }
    }
}
