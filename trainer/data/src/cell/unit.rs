//! Amounts that are written with their unit: `$1,200`, `12%` or `5 kg`.

use super::number::is_number;

const CURRENCIES: [char; 10] = ['$', '€', '£', '¥', '₹', '₩', '₽', '₺', '₪', '₫'];
/// Other letters after a number more often make a name, as in `12A` or `5 Main`.
const UNITS: &str = "% ° °c °f mg g kg t oz lb mm cm m km in ft mi mile m2 m² sqft ml l cc ms s sec min h hr hour \
    day week month year yr kb mb gb tb hz khz mhz ghz w kw kwh mah hp bhp rpm mph km/h m/s mpg kmpl kcal px \
    k usd eur gbp chf jpy inr cad aud kr zł";

pub struct Amount {
    /// The cell without its unit, and with the brackets of accounting as a minus.
    pub number: String,
    pub unit: String,
}

impl Amount {
    pub fn read(cell: &str) -> Option<Self> {
        let bracketed = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let negated = bracketed.or_else(|| cell.strip_prefix(['-', '\u{2212}']));
        let (sign, text) = negated.map_or(("", cell), |text| ("-", text));
        let (number, unit) = match text.strip_prefix(CURRENCIES) {
            Some(number) => (number, &text[..text.len() - number.len()]),
            None => {
                let is_numeral = |c: char| c.is_ascii_digit() || c.is_whitespace() || "+.,'".contains(c);
                text.split_at(text.find(|c| !is_numeral(c))?)
            }
        };
        let number = format!("{sign}{}", number.trim());
        if !number.ends_with(|c: char| c.is_ascii_digit()) || !is_number(&number) {
            return None;
        }
        let unit = unit.to_lowercase();
        let known = |text: &str| UNITS.split(' ').find(|known| *known == text);
        let unit = match unit.strip_prefix(CURRENCIES) {
            Some("") => &unit,
            _ => known(&unit).or_else(|| known(unit.strip_suffix('s')?))?,
        };
        Some(Self { number, unit: unit.to_owned() })
    }
}
