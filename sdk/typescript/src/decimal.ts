// Telha keeps 38 digits of a number, and a JavaScript number holds about 16. What it cannot hold comes back as a Decimal.

import { invalid } from "./errors.js";

const JSON_NUMBER = /^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:e([+-]?\d+))?$/i;

/** An exact decimal. It does no arithmetic: give its text to a library that does. */
export class Decimal {
  /** @param text A number as JSON spells it, such as `"1234567890123456.78"`. */
  constructor(readonly text: string) {
    if (typeof text !== "string" || !JSON_NUMBER.test(text)) {
      throw invalid(`the ${typeof text} ${text} cannot be made a Decimal`, {
        guidance: 'Pass a string such as "-1234.5" or "1.5e-7".',
      });
    }
  }

  /** The nearest number. Operators such as `*` and `<` use it too. */
  toNumber(): number {
    return Number(this.text);
  }

  /** By exact value, so 1.50 equals 1.5. */
  equals(other: Decimal | number | bigint): boolean {
    return reduced(this.text) === reduced(String(other));
  }

  toString(): string {
    return this.text;
  }

  /** For `JSON.stringify`, which could only round it as a number. The SDK itself sends a number. */
  toJSON(): string {
    return this.text;
  }

  [Symbol.toPrimitive](hint: string): number | string {
    return hint === "string" ? this.text : this.toNumber();
  }
}

/** Whether the nearest number prints as the same decimal. */
export function fitsNumber(text: string): boolean {
  const printed = String(Number(text));
  return printed === text || reduced(printed) === reduced(text);
}

/** One spelling for each value. */
function reduced(text: string): string {
  const [, sign, whole, fraction = "", power = "0"] = JSON_NUMBER.exec(text) ?? [];
  if (sign === undefined || whole === undefined) return text;
  const digits = (whole + fraction).replace(/^0+/, "");
  let end = digits.length;
  while (digits[end - 1] === "0") end -= 1;
  return end === 0
    ? "0"
    : `${sign}0.${digits.slice(0, end)}e${Number(power) + digits.length - fraction.length}`;
}
