"""A second verifier, written from docs/proof.md: verify.py FILE KEY.

It checks the log and each signature, with ES256 passkeys. It does not check approval requirements.
"""

import base64
import hashlib
import json
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.hashes import SHA256


def require(holds: object, what: str) -> None:
    if not holds:
        sys.exit(f"{what} does not hold")


def sha256(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()


def canonical(value: object) -> bytes:
    """Enough of RFC 8785 for values that have no floats."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return sha256(text.encode())


def unpadded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def raw(text: str, *path: str) -> str:
    """A member's own text, out of an object with no spaces between its members."""
    decoder, at = json.JSONDecoder(), 0
    while path:
        name, start = decoder.raw_decode(text, at + 1)
        _, at = decoder.raw_decode(text, start + 1)
        if name == path[0]:
            return raw(text[start + 1 : at], *path[1:])
    return text


def open_checkpoint(note: str, key: str) -> tuple[int, bytes, str | None]:
    body, signature = note.split("\n\n")
    signed = base64.b64decode(signature.split()[2])
    keys = dict(one.split("+", 2)[1:] for one in key.split(","))
    public = ed25519.Ed25519PublicKey.from_public_bytes(
        base64.b64decode(keys[signed[:4].hex()])[1:]
    )
    public.verify(signed[4:], f"{body}\n".encode())
    _, size, root, *more = body.split("\n")
    return int(size), base64.b64decode(root), more[0].removeprefix("selection ") if more else None


def leaf(line: str) -> bytes:
    entry = json.loads(line)
    if "payload" in entry:
        salted = sha256(bytes.fromhex(entry["salt"]), raw(line, "payload").encode())
        require(salted.hex() == entry["payload_hash"], "a payload's hash")
    names = ["at", "kind", "payload_hash", "action", "step"]
    return sha256(b"\0", " ".join(str(entry[name]) for name in names if name in entry).encode())


def split(size: int) -> int:
    return 1 << ((size - 1).bit_length() - 1)


def root_of(leaves: list[bytes]) -> bytes:
    if len(leaves) == 1:
        return leaves[0]
    left = split(len(leaves))
    return sha256(b"\1", root_of(leaves[:left]), root_of(leaves[left:]))


def root_by(proof: list[str], own: bytes, index: int, size: int) -> bytes:
    if size == 1:
        return own
    left, other = split(size), bytes.fromhex(proof[-1])
    if index < left:
        return sha256(b"\1", root_by(proof[:-1], own, index, left), other)
    return sha256(b"\1", other, root_by(proof[:-1], own, index - left, size - left))


def check_assertion(statement: dict[str, Any], response: dict[str, str], key: Any) -> None:
    client, data = unpadded(response["clientDataJSON"]), unpadded(response["authenticatorData"])
    client_data, origin = json.loads(client), statement["origin"]
    require(unpadded(client_data["challenge"]) == canonical(statement), "the challenge")
    require((client_data["type"], client_data["origin"]) == ("webauthn.get", origin), "the origin")
    require(data[:32] == sha256((urlsplit(origin).hostname or "").encode()), "the host")
    require(data[32] & 5 == 5, "user verification")
    point = b"\4" + unpadded(key["EC_EC2"]["x"]) + unpadded(key["EC_EC2"]["y"])
    public = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
    public.verify(unpadded(response["signature"]), data + sha256(client), ec.ECDSA(SHA256()))


def check_approvals(lines: list[str]) -> None:
    passkeys, envelopes = {}, {}
    for line in lines:
        entry = json.loads(line)
        payload = entry.get("payload", {})
        if entry["kind"] == "person.enrolled":
            credential = payload["passkey"]["cred"]
            passkeys[credential["cred_id"]] = payload["person"], credential["cred"]["key"]
        if "proposal" in payload:
            envelope = payload["proposal"]["envelope"]
            envelopes[entry["action"]] = canonical(envelope).hex()
            for name in {"args", "preview", "validations"} & payload["proposal"].keys():
                own = sha256(raw(line, "payload", "proposal", name).encode())
                require(own.hex() == envelope[f"{name}_hash"], f"the hash of {name}")
        if signature := payload.get("detail", {}).get("signature"):
            statement, assertion = signature["statement"], json.loads(signature["assertion"])
            person, key = passkeys[assertion["id"]]
            check_assertion(statement, assertion["response"], key)
            decide = statement["purpose"]["decide"]
            signed = [decision["envelope"] for decision in decide["decisions"]]
            require(envelopes[entry["action"]] in signed, "the envelope")
            require(decide["approver"] == person["id"], "the signer")
            print(person["name"], "approved", entry["action"])


def main(path: str, key: str) -> None:
    *lines, last = Path(path).read_text(encoding="utf-8").removesuffix("\n").split("\n")
    end = json.loads(last)
    size, root, selection = open_checkpoint(end["checkpoint"], key)
    lines = end.get("entries", lines)
    leaves = [leaf(line) for line in lines]
    if selection:
        require(
            sha256(*(f"{line}\n".encode() for line in lines)).hex() == selection, "the selection"
        )
    else:
        require((len(leaves), root_of(leaves)) == (size, root), "the root")
        entries = [json.loads(line) for line in lines]
        erasures = [
            entry["payload"]["indexes"] for entry in entries if entry["kind"] == "log.erased"
        ]
        missing = {entry["index"] for entry in entries if "payload" not in entry}
        require(not missing.difference(*erasures), "an erasure")
    if "receipt" in end:
        for line, own, proof in zip(lines, leaves, end["proofs"], strict=True):
            require(root_by(proof, own, json.loads(line)["index"], size) == root, "a proof")
    check_approvals(lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
