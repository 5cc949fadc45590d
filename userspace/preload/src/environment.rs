//! Adds the library to `LD_PRELOAD`, and takes it out again.

use sonde_common::preload::{ENTRY, VARIABLE};

use crate::system::Descriptor;

/// A list of strings that ends in a null pointer, or a null pointer. Only the loader and callers of `execve`
/// give one, and it lasts as long as their call.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Environment(*const *mut u8);

/// A descriptor's number is written with this many digits at most.
const DIGITS: usize = 10;

impl Environment {
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    fn strings(self) -> impl Iterator<Item = *mut u8> {
        // SAFETY: the list goes on up to its null pointer.
        let at = move |index| (!self.0.is_null()).then(|| unsafe { self.0.add(index).read() });
        (0..usize::MAX).map_while(move |index| at(index).filter(|string| !string.is_null()))
    }

    /// Gives the index and the whole string of the variable. Of several, the loader takes the last.
    fn variable(self) -> Option<(usize, *mut [u8])> {
        let bytes = |string: *mut u8| {
            // SAFETY: each string goes on up to its zero. The read is volatile so that this does not become `strlen`.
            (0..usize::MAX).map(move |at| unsafe { string.add(at).read_volatile() })
        };
        let is_it = |&(_, string): &(usize, *mut u8)| {
            VARIABLE.bytes().chain([b'=']).zip(bytes(string)).all(|(one, other)| one == other)
        };
        let (index, string) = self.strings().enumerate().filter(is_it).last()?;
        let length = bytes(string).position(|byte| byte == 0)?;
        Some((index, core::ptr::slice_from_raw_parts_mut(string, length)))
    }

    /// Takes the library's entry off the variable's end, and gives the descriptor that it names. The variable
    /// stays even if it is empty, since some programs find the auxiliary vector by the list's end.
    pub fn remove_entry(self) -> Option<Descriptor> {
        // SAFETY: the kernel has put the strings on the stack, and nothing else is running.
        let text = unsafe { self.variable()?.1.as_mut() }?;
        let start = text.iter().rposition(|&byte| byte == b':')?;
        let entry = text.get_mut(start..)?;
        let add = |number: u64, &digit: &u8| {
            Some(number.wrapping_mul(10).wrapping_add(char::from(digit).to_digit(10)?.into()))
        };
        let number = entry.strip_prefix(ENTRY.as_bytes())?.iter().try_fold(0, add)?;
        entry.fill(0);
        // SAFETY: it was opened for the loader alone.
        Some(unsafe { Descriptor::own(number) })
    }

    /// Calls `run` with a copy whose variable ends in the `library`. The copy is on the stack, which may be small.
    pub fn with_entry(self, library: &Descriptor, run: impl FnOnce(Self) -> i64) -> Option<i64> {
        let old_bytes = self.variable().map_or(VARIABLE.len() + 1, |(_, text)| text.len());
        let words = self.strings().count() + 2;
        match words + (old_bytes + ENTRY.len() + DIGITS) / size_of::<usize>() + 1 {
            ..=128 => self.copy::<128>(words, library, run),
            129..=512 => self.copy::<512>(words, library, run),
            _ => self.copy::<2048>(words, library, run),
        }
    }

    #[inline(never)]
    fn copy<const WORDS: usize>(
        self,
        words: usize,
        library: &Descriptor,
        run: impl FnOnce(Self) -> i64,
    ) -> Option<i64> {
        let mut room = [0usize; WORDS];
        let (list, text) = room.split_at_mut_checked(words)?;
        let text: &mut [u8] = bytemuck::try_cast_slice_mut(text).ok()?;
        let mut free = text.iter_mut();
        let mut append = |bytes: &[u8]| {
            bytes.iter().try_for_each(|&byte| free.next().map(|place| *place = byte))
        };
        let old = self.variable();
        match old {
            // SAFETY: the string lasts as long as the list.
            Some((_, old)) => append(unsafe { old.as_ref() }?)?,
            None => append(VARIABLE.as_bytes()).and(append(b"="))?,
        }
        append(ENTRY.as_bytes())?;
        let (mut digits, mut rest) = ([0; DIGITS], library.number());
        for digit in digits.iter_mut().rev() {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        append(digits.get(digits.iter().position(|&digit| digit != b'0')?..)?)?;
        append(&[0])?;
        list.iter_mut().zip(self.strings()).for_each(|(word, string)| *word = string as usize);
        *list.get_mut(old.map_or(words.wrapping_sub(2), |(index, _)| index))? =
            text.as_ptr() as usize;
        Some(run(Self(list.as_ptr().cast())))
    }
}
