import { createHmac, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";

const part = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url");
const claimsOf = (claims: object) => ({ sub: "someone", exp: Math.floor(Date.now() / 1000) + 86_400, ...claims });

export function secretToken(claims = {}, secret = "the-secret", header = {}) {
  const text = `${part({ alg: "HS256", typ: "JWT", ...header })}.${part(claimsOf(claims))}`;
  return `${text}.${createHmac("sha256", secret).update(text).digest("base64url")}`;
}

/** An issuer's key, which signs tokens for the audience "chat". */
export function signingKey(kid: string, alg: "ES256" | "RS256" = "ES256") {
  const { publicKey, privateKey } =
    alg === "ES256"
      ? generateKeyPairSync("ec", { namedCurve: "P-256" })
      : generateKeyPairSync("rsa", { modulusLength: 2048 });
  return {
    jwk: { ...publicKey.export({ format: "jwk" }), kid, alg, use: "sig" },
    token(claims = {}, header = {}) {
      const text = `${part({ alg, kid, ...header })}.${part(claimsOf({ iss: "issuer", aud: "chat", ...claims }))}`;
      const signature = sign("sha256", Buffer.from(text), { key: privateKey, dsaEncoding: "ieee-p1363" });
      return `${text}.${signature.toString("base64url")}`;
    },
  };
}

/** Serves a key set on loopback. Change `keys` or `down` to change its answer. */
export async function startIssuer(keys: ReturnType<typeof signingKey>[]) {
  const server = createServer((_, response) => {
    issuer.fetches++;
    response.writeHead(issuer.down ? 500 : 200).end(JSON.stringify({ keys: issuer.keys.map(({ jwk }) => jwk) }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}/jwks.json`;
  const issuer = { url, keys, down: false, fetches: 0, close: () => void server.close() };
  return issuer;
}
