import { createCipheriv, createHash } from "node:crypto";
import { rc4 } from "../../src/documents/pdf/ciphers.ts";

/** Each has its name, its cipher, its file key, and the trailer entries that qpdf wrote for an empty user password. */
export const ENCRYPTIONS = [
  [
    "RC4 with 40 bits",
    "rc4",
    "da8bf8989f",
    "/Encrypt<< /Filter /Standard /Length 40 /O <d8a81f2f756b03f0e776376607dc67c098531ac3e51f6e5cf0fc1473b1ce0975> /P -12 /R 2 /U <5efffd723643201d212a15c03becaaecb92aa2c1d86fdb3d680f4b0ff901ac67> /V 1 >>/ID[ <3ca1ab841cb9f91870e5ee612e9ee250> <3ca1ab841cb9f91870e5ee612e9ee250> ]",
  ],
  [
    "RC4 with 128 bits",
    "rc4",
    "147df43ef44c843aca481064c84fb1da",
    "/Encrypt<< /Filter /Standard /Length 128 /O <77b8fb098022d3ab34237ea5643c08710ea5123fc5f88bf993a68cca5f12b40f> /P -1028 /R 3 /U <ed0f20de0d005f2f586e4bb2cb71aa4f0021446990b9e4114071a4d9104984c1> /V 2 >>/ID[ <3ca1ab841cb9f91870e5ee612e9ee250> <3ca1ab841cb9f91870e5ee612e9ee250> ]",
  ],
  [
    "AES-128",
    "aes-128-cbc",
    "147df43ef44c843aca481064c84fb1da",
    "/Encrypt<< /CF << /StdCF << /AuthEvent /DocOpen /CFM /AESV2 /Length 16 >> >> /Filter /Standard /Length 128 /O <77b8fb098022d3ab34237ea5643c08710ea5123fc5f88bf993a68cca5f12b40f> /OE () /P -1028 /R 4 /StmF /StdCF /StrF /StdCF /U <ed0f20de0d005f2f586e4bb2cb71aa4f0021446990b9e4114071a4d9104984c1> /UE () /V 4 >>/ID[ <3ca1ab841cb9f91870e5ee612e9ee250> <3ca1ab841cb9f91870e5ee612e9ee250> ]",
  ],
  [
    "AES-256, revision 5",
    "aes-256-cbc",
    "301dae1245cad07d69a37c5eb09885b56736906269e84af58c7d6c36226a517a",
    "/Encrypt<< /CF << /StdCF << /AuthEvent /DocOpen /CFM /AESV3 /Length 32 >> >> /Filter /Standard /Length 256 /O <5d6e15a60ce738c94b04c3e5b4d0b465b8c1cd6483ac30e0bb021bb079ded08ad3e65c30165aca90f4c2611ffa43d556> /OE <63fb2d1136ac29c1af4093e1fd4c65c98da124eb4e855ecf0d7726c3b9270471> /P -1028 /Perms <1ff10bb427729e410fad62a6f8a4aadf> /R 5 /StmF /StdCF /StrF /StdCF /U <63eed8cd2070788920e8944f894f6e4ef543518ee0b8823353ccb69587ecff9d294496e8493ba4e037526cc16d50f7d5> /UE <688aaad3dca64a6f4e97183e7b677c327084da2190ab08fb5a40c17da7c94e2a> /V 5 >>/ID[ <3ca1ab841cb9f91870e5ee612e9ee250> <3ca1ab841cb9f91870e5ee612e9ee250> ]",
  ],
  [
    "AES-256, revision 6",
    "aes-256-cbc",
    "0c7ee58e2858ce38562139a9670abbdf9de367d6650666995f3c93f87480e92d",
    "/Encrypt<< /CF << /StdCF << /AuthEvent /DocOpen /CFM /AESV3 /Length 32 >> >> /Filter /Standard /Length 256 /O <e830bfebd7c711fed582c55392e54dd2d3aac8b645d21516f6a7a54b173289974cb562073cc60244194ce1c019a09c10> /OE <1643055e265dfee464a89a471809f7ccdf669ffdc3f3fef93013a48d2f0fa768> /P -1028 /Perms <dae76131085483921ac21d41af7bdb24> /R 6 /StmF /StdCF /StrF /StdCF /U <22498a4aa09263029fa52fe5181162bc307df7f23d0d30d10db2d70b075d77f3b472afb74f058cc9f6069d4e3cafc1c2> /UE <52adb71f50dc33e03cce0b0c64184e8fd0d3e23455b4756412ed4a5ae710c60f> /V 5 >>/ID[ <3ca1ab841cb9f91870e5ee612e9ee250> <3ca1ab841cb9f91870e5ee612e9ee250> ]",
  ],
] as const;

/** Encrypts the content of the first page that `pdf` makes, which is object 5. */
export function encrypt(data: Uint8Array, cipher: string, fileKey: string) {
  const base = Buffer.from(fileKey, "hex");
  const salt = `\x05\0\0\0\0${cipher === "rc4" ? "" : "sAlT"}`;
  const derived = createHash("md5").update(base).update(salt).digest();
  const key = base.length === 32 ? base : derived.subarray(0, base.length + 5);
  if (cipher === "rc4") return rc4(key, data);
  const iv = Buffer.alloc(16, 7);
  const aes = createCipheriv(cipher, key, iv);
  return Buffer.concat([iv, aes.update(data), aes.final()]);
}
