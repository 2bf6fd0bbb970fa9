// A PDF that only restricts printing or copying, as many statements do, is encrypted under the empty password.
// This is the standard security handler of ISO 32000 for that password.
import { fromHex } from "@exodus/bytes/hex.js";
import { locked } from "../error.ts";
import { AES_BLOCK_BYTES, aesDecrypt, aesEncrypt, concat, littleEndian, md5, rc4 } from "./ciphers.ts";
import type { PdfObjects, Stream } from "./objects.ts";
import type { Value } from "./syntax.ts";

export type Decrypt = (stream: Stream) => Promise<Uint8Array>;

const EMPTY_PASSWORD = fromHex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a");
const AES_SALT = new TextEncoder().encode("sAlT");

interface Settings {
  version: number;
  revision: number;
  keyBytes: number;
  permissions: number;
  encryptsMetadata: boolean;
  ownerHash: Uint8Array;
  userHash: Uint8Array;
  encryptedKey: Uint8Array;
  fileId: Uint8Array;
}

const numberOf = (value: Value | undefined): number => (typeof value === "number" ? value : 0);
const bytesOf = (value: Value | undefined): Uint8Array => (value instanceof Uint8Array ? value : new Uint8Array());
const startsWith = (bytes: Uint8Array, start: Uint8Array): boolean => start.every((byte, at) => bytes[at] === byte);

/** The function that decrypts the file's streams, if they are encrypted. A file that needs a password is refused. */
export async function decrypterOf(objects: PdfObjects): Promise<Decrypt | undefined> {
  let isLocked = false;
  for (const trailer of objects.encryptedTrailers.toReversed()) {
    const encrypt = objects.get(trailer, "/Encrypt");
    const get = (...keys: string[]): Value | undefined => objects.get(encrypt, ...keys);
    const version = numberOf(get("/V"));
    const cryptFilter = String(get("/StmF"));
    const method = version < 4 ? "/V2" : get("/CF", cryptFilter, "/CFM");
    if (get() === "null" || method === undefined || method === "/None") continue;
    const ids = objects.get(trailer, "/ID");
    const length = numberOf(get("/Length")) || (version < 4 ? 40 : numberOf(get("/CF", cryptFilter, "/Length")) || 128);
    const key = await (version === 5 ? aes256KeyOf : md5KeyOf)({
      version,
      revision: numberOf(get("/R")),
      // Some programs give the length in bytes, and not in bits.
      keyBytes: length < 40 ? length : length / 8,
      permissions: numberOf(get("/P")),
      encryptsMetadata: get("/EncryptMetadata") !== "false",
      ownerHash: bytesOf(get("/O")).subarray(0, 32),
      userHash: bytesOf(get("/U")),
      encryptedKey: bytesOf(get("/UE")),
      fileId: bytesOf(Array.isArray(ids) ? objects.resolve(ids[0]) : undefined),
    });
    if (key) return (stream) => decrypt(stream, key, version === 5 ? "/AESV3" : method);
    isLocked = true;
  }
  if (isLocked) throw locked();
  return undefined;
}

async function decrypt({ number, generation, data }: Stream, fileKey: Uint8Array, method: Value): Promise<Uint8Array> {
  const keyWith = (salt: ArrayLike<number>): Uint8Array =>
    md5(concat(fileKey, littleEndian(number, 3), littleEndian(generation, 2), salt)).subarray(0, fileKey.length + 5);
  if (method === "/V2") return rc4(keyWith([]), data);
  const key = method === "/AESV3" ? fileKey : keyWith(AES_SALT);
  return aesDecrypt(key, data.subarray(0, AES_BLOCK_BYTES), data.subarray(AES_BLOCK_BYTES));
}

/** The key of revisions 2 to 4, if the empty password opens the file. */
function md5KeyOf(settings: Settings): Uint8Array | undefined {
  const { version, revision, keyBytes, ownerHash, userHash, fileId } = settings;
  const metadataMark = revision >= 4 && !settings.encryptsMetadata ? littleEndian(-1, 4) : [];
  const seed = concat(EMPTY_PASSWORD, ownerHash, littleEndian(settings.permissions, 4), fileId, metadataMark);
  let key = md5(seed).subarray(0, keyBytes);
  for (let round = 0; revision >= 3 && round < 50; round++) key = md5(key).subarray(0, keyBytes);
  let check = revision >= 3 ? md5(concat(EMPTY_PASSWORD, fileId)) : EMPTY_PASSWORD;
  for (let round = 0; round < (revision >= 3 ? 20 : 1); round++) {
    const roundKey = key.map((byte) => byte ^ round);
    check = rc4(roundKey, check);
  }
  if (!startsWith(userHash, check)) return undefined;
  return version === 4 ? concat(key, new Uint8Array(16 - key.length)) : key;
}

/** The key of revisions 5 and 6, if the empty password opens the file. */
async function aes256KeyOf({ revision, userHash, encryptedKey }: Settings): Promise<Uint8Array | undefined> {
  if (!startsWith(userHash, await hashOfSalt(userHash.subarray(32, 40), revision))) return undefined;
  const key = await hashOfSalt(userHash.subarray(40, 48), revision);
  return aesDecrypt(key, new Uint8Array(AES_BLOCK_BYTES), encryptedKey.subarray(0, 32));
}

async function hashOfSalt(salt: Uint8Array, revision: number): Promise<Uint8Array> {
  const sha = async (bits: number, data: Uint8Array) => new Uint8Array(await crypto.subtle.digest(`SHA-${bits}`, data));
  let hash = await sha(256, salt);
  for (let round = 0, lastByte = 0; revision === 6 && (round < 64 || lastByte > round - 32); round++) {
    const repeated = concat(...Array.from({ length: 64 }, () => hash));
    const encrypted = await aesEncrypt(hash.subarray(0, 16), hash.subarray(16, 32), repeated);
    const choice = encrypted.subarray(0, 16).reduce((sum, byte) => sum + byte, 0) % 3;
    hash = await sha(256 + 128 * choice, encrypted);
    lastByte = encrypted.at(-1) ?? 0;
  }
  return hash.subarray(0, 32);
}
