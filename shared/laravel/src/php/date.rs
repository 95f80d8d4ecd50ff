//! PHP's dates: a local time, and a zone given as an offset, an abbreviation or a name.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Offset, TimeZone};

use super::{Item, Value};

/// Minutes east of UTC, as PHP 8.2 reads each abbreviation.
const ABBREVIATIONS: &str = "\
    ACDT=630 ACST=570 ADDT=-120 ADT=-180 AEDT=660 AEST=600 AHDT=-540 AHST=-600 AKDT=-480 AKST=-540 APT=-180 \
    AST=-240 AWDT=540 AWST=480 AWT=-180 BDST=120 BDT=-600 BST=60 CAST=570 CAT=120 CDDT=-240 CDT=-300 CEMT=180 \
    CEST=120 CET=60 CPT=-300 CST=-360 CWT=-300 CHST=600 EAT=180 EDDT=-180 EDT=-240 EEST=180 EET=120 EPT=-240 \
    EST=-300 EWT=-240 GDT=660 GMT=0 GST=600 HDT=-570 HKST=540 HKT=480 HPT=-570 HST=-600 HWT=-570 IDDT=240 IDT=180 \
    IST=120 JDT=600 JST=540 KDT=600 KST=510 MDDT=-300 MDT=-360 MEST=120 MET=60 MPT=-360 MSD=240 MSK=180 MST=-420 \
    MWT=-360 NDDT=-90 NPT=-150 NST=-210 NWT=-150 NZDT=780 NZMT=690 NZST=720 PDDT=-360 PDT=-420 PKST=360 PKT=300 \
    PPMT=-289 PPT=-420 PST=-480 PWT=-420 QMT=-314 SAST=120 SDMT=-280 SST=-660 UCT=0 UTC=0 WAST=120 WAT=60 WEMT=120 \
    WEST=60 WET=0 WIB=420 WITA=480 WIT=540 WMT=84 YDDT=-420 YDT=-480 YPT=-480 YST=-540 YWT=-480 A=60 B=120 C=180 \
    D=240 E=300 F=360 G=420 H=480 I=540 K=600 L=660 M=720 N=-60 O=-120 P=-180 Q=-240 R=-300 S=-360 T=-420 U=-480 \
    V=-540 W=-600 X=-660 Y=-720 Z=0";

const UNREADABLE: &str = "holds a date whose year or time zone is unknown; convert it to UTC before dispatching";

/// `None` if `object` is not a date.
pub(super) fn rfc_3339(object: Item) -> Option<Result<String, &'static str>> {
    Some(read(object)?.map(|(at, offset)| at.display_with_offset(offset).to_string()).ok_or(UNREADABLE))
}

pub(crate) fn instant(object: Item) -> Option<Timestamp> {
    read(object)?.map(|(at, _)| at)
}

fn read(object: Item) -> Option<Option<(Timestamp, Offset)>> {
    let Value::Int(kind) = object.get("timezone_type")?.value() else { return None };
    let (local, zone) = (object.get("date")?.text()?, object.get("timezone")?.text()?);
    Some(time_zone(kind, zone).and_then(|zone| {
        let at = zone.to_timestamp(local.parse::<DateTime>().ok()?).ok()?;
        // RFC 3339 has no seconds in an offset, which the local times of the 1800s need.
        Some((at, Some(zone.to_offset(at)).filter(|offset| offset.seconds() % 60 == 0).unwrap_or(Offset::UTC)))
    }))
}

fn time_zone(kind: i64, name: &str) -> Option<TimeZone> {
    if kind != 2 {
        return DateTimeParser::new().parse_time_zone(name).ok();
    }
    let minutes = ABBREVIATIONS.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?;
    Offset::from_seconds(minutes.parse::<i32>().ok()? * 60).ok().map(TimeZone::fixed)
}
