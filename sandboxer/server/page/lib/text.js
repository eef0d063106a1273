// Making untrusted text safe to show, as sandboxer/text.py does for terminals.

// Controls, and the invisible and direction-changing characters that can disguise text.
const UNSAFE =
  /[\x00-\x08\x0b-\x1f\x7f-\x9f\u00ad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\u{e0000}-\u{e007f}]/gu;

function spelled(character) {
  if (character === "\r") return "\\r";
  const code = character.codePointAt(0);
  const [letter, digits] = code > 0xffff ? ["U", 8] : code > 0xff ? ["u", 4] : ["x", 2];
  return `\\${letter}${code.toString(16).padStart(digits, "0")}`;
}

export function printable(text) {
  return text.replaceAll("\r\n", "\n").replace(UNSAFE, spelled);
}
