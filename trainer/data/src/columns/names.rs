//! What the name of a column or slot says about its values.

use crate::cell::spelling::plain_name;

const ID_ENDINGS: &str = "ID IDS UID UUID GUID KEY CODE ZIP ZIPCODE POSTCODE POSTALCODE PINCODE PLZ FIPS SKU ISBN \
    EAN UPC GTIN ASIN BARCODE HASH MCC PHONE";
/// Things that are numbered, and not counted, when a name has them in the singular.
const THINGS: &str = "USER CUSTOMER CUST CLIENT MEMBER ACCOUNT PATIENT PASSENGER EMPLOYEE STUDENT PERSON PLAYER \
    DRIVER AUTHOR ITEM PRODUCT ARTICLE MOVIE BOOK SONG VIDEO AD CAMPAIGN ADVERTISER PUBLISHER SITE APP DEVICE \
    SESSION ORDER INVOICE TRANSACTION TICKET FLIGHT SHOP STORE BRANCH MERCHANT SELLER VENDOR SUPPLIER BRAND \
    CATEGORY DEPT DEPARTMENT TEAM SCHOOL STATION CITY REGION DISTRICT COUNTY COUNTRY";
const NUMBERINGS: &str = "NO NR NUM NBR NUMBER IDX INDEX";
const ROW_NUMBERS: &str = "INDEX IDX ROW ROWNAMES ROWNUM ROWID NO NR SNO SERIAL #";
const COUNTS: &str = "COUNT COUNTS CNT N NUM TOTAL SUM MEAN AVG PER OF LINES DISTINCT UNIQUE HAS IS";
const AMOUNTS: &str = "AGE YEAR YEARS YR MONTHS DAYS HOURS MINUTES SECONDS MS DATE TIME TIMESTAMP TS AT DURATION \
    PRICE COST AMOUNT AMT FEE INCOME SALARY REVENUE SALES BALANCE CENTS QUANTITY QTY SIZE LENGTH WIDTH HEIGHT \
    WEIGHT AREA SQFT DISTANCE SPEED POPULATION SCORE RATE TEMPERATURE TEMP PIXEL VIEWS VISITS CLICKS";
const DATES: &str = "DATE DATES DATETIME DATEKEY DATEID DATUM DT DS DAY DOB BIRTH BIRTHDAY BIRTHDATE MONTH PERIOD \
    TIMESTAMP YMD YYYYMMDD YYYYMM";
const LABELS: &str = "LABELS TARGET CLICK CLICKED";

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Id,
    /// Such as `index`, which is an id only if no value comes twice.
    RowNumber,
    Amount,
    Unknown,
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// `userId2` has the words `USER` and `ID`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for c in name.chars() {
        if c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphabetic() || c == '#' { c } else { ' ' });
        after_lower = c.is_lowercase();
    }
    plain_name(&spaced).split_whitespace().map(str::to_owned).collect()
}

pub fn meaning(name: &str) -> Meaning {
    let words = words(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let has = |list: &str| words.iter().any(|word| is_among(word, list));
    let ends_as_id = |word: &str| {
        is_among(word, ID_ENDINGS)
            || ["ID", "CODE", "KEY"]
                .iter()
                .filter_map(|end| word.strip_suffix(end))
                .any(|thing| is_among(thing, THINGS))
    };
    match words[..] {
        [word] if is_among(word, THINGS) => Meaning::Id,
        [word] if is_among(word, ROW_NUMBERS) => Meaning::RowNumber,
        ["ROW" | "SERIAL" | "S" | "SL" | "SR", last] if is_among(last, NUMBERINGS) => Meaning::RowNumber,
        [.., thing, last] if is_among(thing, THINGS) && is_among(last, NUMBERINGS) => Meaning::Id,
        [first, .., "ID"] if !is_among(first, COUNTS) => Meaning::Id,
        _ if has(COUNTS) => Meaning::Amount,
        [.., last] if ends_as_id(last) => Meaning::Id,
        _ if has(AMOUNTS) => Meaning::Amount,
        ["ID", ..] => Meaning::Id,
        _ => Meaning::Unknown,
    }
}

/// Whether an id's name could be an amount's too, as `account` could be a balance and `order_num` a count.
pub fn may_be_measured(name: &str) -> bool {
    words(name).last().is_some_and(|last| is_among(last, THINGS) || is_among(last, NUMBERINGS))
}

/// Whether digits such as 20251231 under this name are a date.
pub fn names_dates(name: &str) -> bool {
    words(name).iter().any(|word| is_among(word, DATES))
}

/// Whether a label of this name numbers classes, however many there are.
pub fn names_classes(name: &str) -> bool {
    meaning(name) == Meaning::Id || words(name).last().is_some_and(|last| is_among(last, "CLASS TYPE"))
}

/// Whether people give this name to labels, and hardly to anything else.
pub fn is_surely_label(name: &str) -> bool {
    let name = plain_name(name);
    is_among(name.strip_prefix("IS ").unwrap_or(&name), LABELS)
}

pub fn may_be_label(name: &str) -> bool {
    is_surely_label(name) || is_among(&plain_name(name), "Y CLASS OUTCOME RESPONSE RATING")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_told_from_words_that_end_alike() {
        let ids = "id user_id userId UserID movieid zip Postal-Code sku id_shop store_nbr item date_id user_id_2 point_of_sale_id";
        for name in ids.split(' ') {
            assert!(meaning(name) == Meaning::Id, "{name}");
        }
        for name in
            "paid valid humid grid lines_of_code id_count users user_age n_sku has_id monkey x3".split(' ')
        {
            assert!(meaning(name) != Meaning::Id, "{name}");
        }
    }
}
