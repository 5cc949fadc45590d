//! Bold type and colours for the report, if it goes to a terminal.

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy)]
pub struct Palette {
    pub has_colour: bool,
}

impl Palette {
    pub fn title(self, text: &str) -> String {
        self.paint(Style::new().bold(), text)
    }

    pub fn headings(self, text: &str) -> String {
        self.paint(Style::new().dimmed(), text)
    }

    pub fn finding(self, text: &str) -> String {
        self.paint(AnsiColor::Red.on_default().bold(), text)
    }

    pub fn warning(self, text: &str) -> String {
        self.paint(AnsiColor::Magenta.on_default().bold(), text)
    }

    fn paint(self, style: Style, text: &str) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.into() }
    }
}
