//! The patterns of `--calls`.

use anyhow::{Context, Result, ensure};
use globset::{Glob, GlobMatcher};

use crate::kernel::proc;
use crate::symbols::names::{contained, readable, unqualified};
use crate::symbols::table::{SymbolKind, Symbols};
use crate::target::modules::Module;

const MAX_SUGGESTIONS: usize = 3;

/// A name is suggested from this Jaro-Winkler similarity up, which is at most 1.
const NEAR: f64 = 0.8;

#[derive(Clone)]
pub struct Pattern {
    pub text: String,
    library: Option<GlobMatcher>,
    function: GlobMatcher,
}

impl Pattern {
    /// The text is `GLOB` or `LIB:GLOB`.
    pub fn parse(text: &str) -> Result<Self> {
        let (library, function) = split(text);
        ensure!(
            !function.is_empty() && library != Some(""),
            "it is GLOB or LIB:GLOB, as in libm:sin*"
        );
        // `operator[]` is a name, and no empty class of letters.
        let glob = |text: &str| Glob::new(&text.replace("[]", r"\[\]").replace("[abi:", r"\[abi:"));
        let matcher = |text| Ok::<_, globset::Error>(glob(text)?.compile_matcher());
        Ok(Self {
            text: text.to_owned(),
            library: library.map(matcher).transpose().context("LIB is no glob")?,
            function: matcher(function)?,
        })
    }

    /// The kernel names a library by its real path.
    pub fn with_real_path(text: &str) -> String {
        let (library, function) = split(text);
        let real = library
            .filter(|name| name.contains('/'))
            .and_then(|path| std::fs::canonicalize(path).ok());
        real.map_or(text.to_owned(), |path| {
            format!("{}:{function}", globset::escape(&path.to_string_lossy()))
        })
    }

    pub fn names_library(&self) -> bool {
        self.library.is_some()
    }

    /// `libm`, `libm.so` and `libm.so.6` all name `/lib/libm.so.6`, and so does its path.
    pub fn applies_to(&self, module: &Module) -> bool {
        let Some(library) = &self.library else {
            return module.elf().is_some_and(|elf| elf.is_executable);
        };
        if module.is_sonde() || module.path.as_os_str() == proc::VDSO {
            return false;
        }
        let name = module.file_name();
        let ends = name.match_indices(['.', '-']).map(|(at, _)| at).chain([name.len()]);
        ends.map(|end| &name[..end]).any(|start| library.is_match(start))
            || library.glob().glob().contains('/') && library.is_match(&module.path)
    }

    pub fn matches_symbol(&self, symbol: &[u8]) -> bool {
        self.function.is_match(&*String::from_utf8_lossy(symbol))
    }

    /// Tries the symbol, the readable name, that without its parameters, and that without its host.
    pub fn matches(&self, symbol: &[u8]) -> bool {
        self.matches_symbol(symbol) || {
            let (name, symbol) = (readable(symbol), String::from_utf8_lossy(symbol));
            let names =
                [Some(&*name), Some(unqualified(&name)), contained(&symbol).map(|(_, own)| own)];
            names.into_iter().flatten().any(|name| self.function.is_match(name))
        }
    }

    /// Tells whether it may name a procedure by its host.
    pub fn is_qualified(&self) -> bool {
        self.function.glob().glob().contains("::")
    }

    /// Says that it matched nothing in `modules`, and what was probably meant.
    pub fn explain<'a>(&self, modules: impl Iterator<Item = &'a Module>) -> String {
        let wanted = self.function.glob().glob().replace(['*', '?'], "").to_lowercase();
        let (mut near, mut applied, mut searched) = (Vec::new(), false, false);
        for module in modules {
            let applies = self.applies_to(module);
            applied |= applies;
            // Reading every library's debug file would take long.
            let exported = Symbols::read(module.elf().filter(|_| !applies));
            let functions = if applies { module.symbols() } else { &exported };
            for (symbol, _) in
                functions.iter().filter(|(_, symbol)| symbol.kind != SymbolKind::Object)
            {
                searched |= applies;
                if !applies {
                    let meant = !wanted.is_empty()
                        && self.function.is_match(&*String::from_utf8_lossy(symbol));
                    near.extend(meant.then(|| {
                        (2.0, format!("{}:{}", module.file_name(), self.function.glob()))
                    }));
                    continue;
                }
                let name = unqualified(&readable(symbol)).to_owned();
                let lower = name.to_lowercase();
                let similarity = |name: &str| strsim::jaro_winkler(&wanted, name);
                let score = similarity(&lower)
                    .max(similarity(lower.rsplit("::").next().unwrap_or_default()));
                near.extend((score >= NEAR).then_some((score, name)));
            }
        }
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        near.dedup();
        let names: Vec<_> = near.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect();
        let cause = match (applied, searched) {
            (false, _) => ": no such binary was loaded",
            (true, false) => ": the binary is stripped",
            (true, true) => "",
        };
        let advice = if names.is_empty() {
            String::new()
        } else {
            format!("; near misses: {}", names.join(", "))
        };
        format!("--calls '{}' matched no function{cause}{advice}", self.text)
    }
}

fn split(text: &str) -> (Option<&str>, &str) {
    let is_single = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
    let colon = text.match_indices(':').map(|(at, _)| at).find(is_single);
    // The colon of a C++ ABI tag, as in `name[abi:cxx11]`.
    match colon.filter(|&at| !text[..at].ends_with("[abi")) {
        Some(at) => (Some(&text[..at]), &text[at + 1..]),
        None => (None, text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, symbol: &str) -> bool {
        Pattern::parse(pattern).unwrap().matches(symbol.as_bytes())
    }

    #[test]
    fn only_a_single_colon_ends_a_library() {
        let library =
            |text| Pattern::parse(text).unwrap().library.map(|glob| glob.glob().to_string());
        assert_eq!(library("grid::halo*"), None);
        assert_eq!(library("name[abi:cxx11]"), None);
        assert_eq!(library("libgrid.so:grid::*"), Some("libgrid.so".into()));
        assert!(["", ":f", "libm:", "f[a"].iter().all(|text| Pattern::parse(text).is_err()));
    }

    #[test]
    fn a_function_matches_under_each_of_its_names() {
        for pattern in ["grid::halo", "grid::halo(int)", "*::halo", "_ZN4grid*"] {
            assert!(matches(pattern, "_ZN4grid4haloEi"), "{pattern}");
        }
        assert!(matches("Row::operator[]", "_ZN3RowixEi"));
        assert!(matches("twice", "_Z5twiceIiET_S0_"));
        assert!(matches("step", "step.constprop.0"));
        assert!(!matches("halo", "_ZN4grid4haloEi"));
    }
}
