from msgspec import Struct


class Fhir(Struct):
    url: str
