import { report, TurnlogError } from "../../common/error.ts";
import type { Auth } from "./options.ts";

const utf8 = new TextEncoder();

export function bearerToken(header: string | undefined): string | undefined {
  return /^bearer\s+(.+)$/i.exec(header ?? "")?.[1];
}

/**
 * For a backend that has already checked its user. The request carries `Authorization: Bearer <token>` and names the
 * user in `X-User-Id`; `owner` stands in where it names none. The token makes an admin of every conversation, so keep
 * it out of browsers. If the secret is not set, everyone is refused.
 *
 * @example
 * auth: tokenAuth((env) => env.API_TOKEN)
 */
export function tokenAuth<Env extends object>(
  secret: string | ((env: Env) => string | undefined),
  options: { owner?: string } = {},
): Auth<Env> {
  return (c) => {
    // A secret that was piped into wrangler ends in a newline.
    const expected = utf8.encode((typeof secret === "function" ? secret(c.env) : secret)?.trim() ?? "");
    if (expected.length === 0) {
      report("auth_unset", { message: "The secret of tokenAuth is not set, so everyone is refused." });
      return undefined;
    }
    const given = utf8.encode(bearerToken(c.req.header("Authorization")) ?? "");
    if (given.length !== expected.length || !crypto.subtle.timingSafeEqual(given, expected)) return undefined;
    const id = c.req.header("X-User-Id") || options.owner;
    if (!id)
      throw new TurnlogError(
        "invalid_request",
        "X-User-Id: missing. Send the id of the user whose conversation this is.",
      );
    return { id, admin: true };
  };
}
