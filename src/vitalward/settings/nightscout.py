from msgspec import Struct


class NightscoutSite(Struct):
    url: str
