"""The people of the two public diabetes sets, each as their glucose, insulin and carbs."""

from benchmarks import recordings
from vitalward import read_recording

AZT1D_COLUMNS = {
    "glucose": ["CGM", "Readings (CGM / BGM)"],
    "bolus": "TotalBolusInsulinDelivered",
    "carbs": "CarbSize",
    "basal": "Basal",
}


def people():
    """Names such as `azt1d 02` and `t1d_uom 2301`."""
    azt1d = sorted((recordings() / "azt1d").glob("subject*.csv"))
    uom = sorted((recordings() / "t1d_uom").glob("UoMGlucose*.csv"))
    return [f"azt1d {p.stem[-2:]}" for p in azt1d] + [f"t1d_uom {p.stem[-4:]}" for p in uom]


def read_person(name):
    source, number = name.split()
    folder = recordings() / source
    if source == "azt1d":
        path = folder / f"subject{number}.csv"
        return read_recording(path, channels=AZT1D_COLUMNS, units={"glucose": "mg/dL"})
    channels = {"glucose": "value"}
    if (folder / f"UoMBolus{number}.csv").exists():
        channels["bolus"] = "bolus_dose"
    if (basal := folder / f"UoMBasal{number}.csv").exists():
        channels["long_acting" if b",L" in basal.read_bytes() else "basal"] = "basal_dose"
    return read_recording(
        sorted(folder.glob(f"UoM*{number}.csv")),
        time_column=["bg_ts", "bolus_ts", "basal_ts", "meal_ts"],
        channels=channels,
        units={"glucose": "mmol/L"},
        day_first=True,
    )
