//! Yes and no, in the ways that people and programs write them.

/// Each spelling of false and true, in any case. Spreadsheets write these in their user's language.
pub const TRUTH_SPELLINGS: [[&str; 2]; 15] = [
    ["0", "1"],
    ["0.0", "1.0"],
    ["0,0", "1,0"],
    ["f", "t"],
    ["n", "y"],
    ["false", "true"],
    ["no", "yes"],
    ["off", "on"],
    ["falsch", "wahr"],
    ["nein", "ja"],
    ["faux", "vrai"],
    ["non", "oui"],
    ["falso", "verdadero"],
    ["falso", "vero"],
    ["no", "sí"],
];
const DIGITS: u32 = 0b00111;
const LETTERS: u32 = 0b11000;

/// The cell's value, and a bit for its spelling.
fn find(cell: &str) -> Option<(bool, u32)> {
    TRUTH_SPELLINGS.iter().zip(0..).find_map(|(pair, index)| {
        Some((pair.iter().position(|word| word.eq_ignore_ascii_case(cell))? == 1, 1 << index))
    })
}

pub fn read(cell: &str) -> Option<bool> {
    find(cell).map(|found| found.0)
}

/// What a column's cells show, as long as all of them are flags.
#[derive(Default)]
pub struct Flags {
    spellings: u32,
    has_value: [bool; 2],
}

impl Flags {
    /// False if the cell is no flag.
    pub fn add(&mut self, cell: &str) -> bool {
        let Some((value, spelling)) = find(cell) else { return false };
        self.spellings |= spelling;
        self.has_value[usize::from(value)] = true;
        true
    }

    /// Whether the cells have two meanings. `F`, `N` and `T`, or `0`, `1` and `N`, are rather three codes.
    pub fn are_convincing(&self) -> bool {
        let letters = self.spellings & LETTERS;
        let are_codes = letters == LETTERS || letters != 0 && self.spellings & DIGITS != 0;
        self.has_value == [true; 2] && !are_codes
    }

    pub fn are_numbers(&self) -> bool {
        self.spellings & !DIGITS == 0
    }
}
