"""Builders of small REDCap, Apple Health and FHIR exports."""

import json
import zipfile

DICTIONARY = """"Variable / Field Name","Form Name","Field Type","Field Label","Choices, Calculations, OR Slider Labels","Text Validation Type OR Show Slider Number","Text Validation Min","Text Validation Max",Identifier?,"Branching Logic (Show field only if...)"
record_id,intake,text,Record,,,,,,
name,intake,text,Name,,,,,y,
sex,intake,radio,<b>Sex</b>,"0, Female | 1, Male",,,,,
seen,visit,text,Date,,date_mdy,,,,
smoker,visit,yesno,Smokes,,,,,,
daily,visit,text,Cigarettes,,integer,0,80,,[smoker] = '1'
aches,visit,checkbox,Aches,"a, Head | -1, None, really",,,,,
brand,visit,checkbox,Brand,"1, Red",,,,,[smoker] = 1 and [aches(a)] <> ''
pregnant,visit,yesno,Pregnant,,,,,,{}
late,visit,text,Late,,number,,,,"datediff([seen], 'today', 'd') > 3"
"""
FIELDS = "name,sex,intake_complete,seen,smoker,daily,aches___a,aches____1,brand___1,pregnant,late,visit_complete"
EVENTS = f"""record_id,redcap_event_name,{FIELDS}
1,base_arm_1,A,1,2,2024-01-01,1,10,1,0,0,,,2
1,later_arm_1,,,,2024-02-01,0,,0,0,0,,,2
2,base_arm_1,B,0,2,2024-01-05,1,UNK,0,0,1,,,1
2,later_arm_1,,,,,,,0,0,0,,,0
"""
DAYS = {"base_arm_1": 0, "later_arm_1": 30}


def record(kind, value, unit, start, end=None, source="Watch"):
    sort = "Quantity" if unit else "Category"
    return (
        f'<Record type="HK{sort}TypeIdentifier{kind}" sourceName="{source}" unit="{unit}" value="{value}" '
        f'startDate="2024-01-{start}:00 -0800" endDate="2024-01-{end or start}:00 -0800"><MetadataEntry key="k"/></Record>\n'
    )


def export_zip(
    path,
    body,
    prolog="<!DOCTYPE HealthData [\n<!ATTLIST Me a CDATA #IMPLIED\n<!ELEMENT Me EMPTY>]>",
):
    with zipfile.ZipFile(path / "export.zip", "w") as archive:
        archive.writestr("apple_health_export/export_cda.xml", "<ClinicalDocument/>")
        archive.writestr("apple_health_export/Eksport.xml", f'<?xml version="1.0"?>\n{prolog}\n<HealthData locale="nb_NO">\n<Me/>{body}</HealthData>')  # fmt: skip
    return path / "export.zip"


def loinc(code):
    return {
        "code": {
            "coding": [{"system": "http://loinc.org", "code": code, "display": f"Test {code}"}]
        }
    }


def quantity(value, unit, **more):
    return {
        "valueQuantity": {
            "value": value,
            "system": "http://unitsofmeasure.org",
            "code": unit,
            **more,
        }
    }


def observation(id, code, value, day="2024-01-01T10:00:00Z", **more):
    keys = {"subject": {"reference": "urn:uuid:u1"}, "effectiveDateTime": day}
    return (
        {"resourceType": "Observation", "id": id, "status": "final"}
        | keys
        | loinc(code)
        | value
        | more
    )


def bundle(*resources):
    patient = {"fullUrl": "urn:uuid:u1", "resource": {"resourceType": "Patient", "id": "p1"}}
    return json.dumps(
        {"resourceType": "Bundle", "entry": [*({"resource": each} for each in resources), patient]}
    )
