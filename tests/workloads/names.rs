//! Calls a function in a module 7 times.

mod grid {
    #[inline(never)]
    pub fn halo(turns: u32) {
        for turn in 0..turns {
            std::hint::black_box(turn);
        }
    }

    #[inline(never)]
    pub fn sweep() {
        for _ in 0..std::hint::black_box(7) {
            halo(std::hint::black_box(50_000_000));
        }
    }
}

fn main() {
    grid::sweep();
}
