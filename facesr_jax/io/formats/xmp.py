"""Read and write XMP properties that hold text."""

from collections.abc import Mapping
from xml.etree import ElementTree

SOURCE_TYPE = "Iptc4xmpExt:DigitalSourceType"

_NAMESPACES = {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
}
_LISTS = {"dc:title": "Alt", "dc:description": "Alt", "dc:rights": "Alt", "dc:creator": "Seq"}
_RDF = f"{{{_NAMESPACES['rdf']}}}"


def read(packet: bytes | str) -> dict[str, str]:
    """Return the properties by their usual names. A packet that is no XML has none."""
    text = packet if isinstance(packet, bytes) else packet.encode(errors="replace")
    try:
        root = ElementTree.fromstring(text.strip(b"\0 \r\n\t"))
    except (ElementTree.ParseError, ValueError, LookupError):
        return {}
    found: dict[str, str] = {}
    # Deeper descriptions are of other things, such as the parts of a montage.
    for subject in (x for rdf in root.iter(f"{_RDF}RDF") for x in rdf):
        found |= subject.attrib
        for entry in subject:
            listed = entry.findall(f"{_RDF}Alt/*")[:1] or entry.findall(f"*/{_RDF}li") or [entry]
            found[entry.tag] = "; ".join(x.text or x.get(f"{_RDF}resource", "") for x in listed)
    return {
        name.replace(f"{{{uri}}}", f"{prefix}:"): value
        for prefix, uri in _NAMESPACES.items()
        for name, value in found.items()
        if name.startswith(f"{{{uri}}}")
    }


def written(properties: Mapping[str, str]) -> bytes:
    """Return a packet with these properties."""
    root = ElementTree.Element("x:xmpmeta", {f"xmlns:{n}": uri for n, uri in _NAMESPACES.items()})
    add = ElementTree.SubElement
    subject = add(add(root, "rdf:RDF"), "rdf:Description", {"rdf:about": ""})
    for name, value in properties.items():
        entry = add(subject, name)
        if kind := _LISTS.get(name):
            language = {"xml:lang": "x-default"} if kind == "Alt" else {}
            entry = add(add(entry, f"rdf:{kind}"), "rdf:li", language)
        entry.text = value
    return ElementTree.tostring(root, "utf-8")
