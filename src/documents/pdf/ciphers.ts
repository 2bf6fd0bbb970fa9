// What PDF encryption needs and Web Crypto lacks. These are used only to measure streams, and protect nothing.

const MD5_SHIFTS = [7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21];
const MD5_CONSTANTS = Array.from({ length: 64 }, (_, step) => Math.floor(Math.abs(Math.sin(step + 1)) * 2 ** 32));
export const AES_BLOCK_BYTES = 16;

export function concat(...parts: ArrayLike<number>[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

export function littleEndian(value: number, byteCount: number): number[] {
  return Array.from({ length: byteCount }, (_, at) => (value >>> (8 * at)) & 255);
}

export function md5(message: Uint8Array): Uint8Array {
  const zeros = new Uint8Array((55 - message.length) & 63);
  const view = new DataView(concat(message, [0x80], zeros, littleEndian(message.length * 8, 4), [0, 0, 0, 0]).buffer);
  let state: [number, number, number, number] = [0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476];
  for (let block = 0; block < view.byteLength; block += 64) {
    let [a, b, c, d] = state;
    for (const [step, constant] of MD5_CONSTANTS.entries()) {
      const round = step >> 4;
      const mixed = [(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)][round] ?? 0;
      const word = ([step, 5 * step + 1, 3 * step + 5, 7 * step][round] ?? 0) % 16;
      const sum = a + mixed + constant + view.getInt32(block + 4 * word, true);
      const shift = MD5_SHIFTS[4 * round + (step % 4)] ?? 0;
      [a, b, c, d] = [d, (b + ((sum << shift) | (sum >>> (32 - shift)))) | 0, b, c];
    }
    state = [(state[0] + a) | 0, (state[1] + b) | 0, (state[2] + c) | 0, (state[3] + d) | 0];
  }
  return concat(...state.map((word) => littleEndian(word, 4)));
}

export function rc4(key: Uint8Array, data: Uint8Array): Uint8Array {
  const state = new Uint8Array(256).map((_, at) => at);
  const at = (index: number): number => state[index & 255] ?? 0;
  const swap = (first: number, second: number): void => {
    const held = at(first);
    state[first & 255] = at(second);
    state[second & 255] = held;
  };
  let j = 0;
  for (let i = 0; i < 256; i++) {
    j = (j + at(i) + (key[i % key.length] ?? 0)) & 255;
    swap(i, j);
  }
  j = 0;
  return Uint8Array.from(data).map((byte, offset) => {
    const i = offset + 1;
    j = (j + at(i)) & 255;
    swap(i, j);
    return byte ^ at(at(i) + at(j));
  });
}

/** AES in CBC mode, on whole blocks and without padding. */
export async function aesEncrypt(key: Uint8Array, iv: Uint8Array, data: Uint8Array): Promise<Uint8Array> {
  const padded = await crypto.subtle.encrypt({ name: "AES-CBC", iv }, await aesKey(key), data);
  return new Uint8Array(padded, 0, data.length);
}

/** AES in CBC mode. Any padding is left on the result, and an incomplete last block is dropped. */
export async function aesDecrypt(key: Uint8Array, iv: Uint8Array, data: Uint8Array): Promise<Uint8Array> {
  const blocks = data.subarray(0, data.length - (data.length % AES_BLOCK_BYTES));
  if (blocks.length === 0) return blocks;
  // Web Crypto insists on valid padding and PDF.js does not, so a block of padding is added.
  const padding = new Uint8Array(AES_BLOCK_BYTES).fill(AES_BLOCK_BYTES);
  const last = await aesEncrypt(key, blocks.subarray(-AES_BLOCK_BYTES), padding);
  return new Uint8Array(await crypto.subtle.decrypt({ name: "AES-CBC", iv }, await aesKey(key), concat(blocks, last)));
}

function aesKey(key: Uint8Array): Promise<CryptoKey> {
  return crypto.subtle.importKey("raw", key, "AES-CBC", false, ["encrypt", "decrypt"]);
}
