// JSON whose long integers keep their digits. Those are opaque values, which `asText` shows and JSON.stringify writes exactly.

const isLong = (text) => /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text));

/** The number that `digits` spell, or null if this browser could only round it. */
export const exactNumber = (digits) => (isLong(digits) ? (JSON.rawJSON?.(digits) ?? null) : Number(digits));

const keepDigits = (_, value, context) => (typeof value === "number" && isLong(context?.source) ? exactNumber(context.source) : value);

/** A reviver is slow, so it is used only where it may be needed. */
export const parseJson = (text) => JSON.parse(text, /[:,[]\s*-?\d{16}/.test(text) ? keepDigits : undefined);
