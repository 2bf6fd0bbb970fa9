// Which hosts are not on the public internet. `URL` has already put an IP address into its one standard spelling.

/** The blocks of IPv4 addresses that are not public, each as its first address and the length of its prefix. */
const PRIVATE_IPV4: [string, number][] = [
  ["0.0.0.0", 8],
  ["10.0.0.0", 8],
  ["100.64.0.0", 10],
  ["127.0.0.0", 8],
  ["169.254.0.0", 16],
  ["172.16.0.0", 12],
  ["192.0.0.0", 24],
  ["192.168.0.0", 16],
  ["198.18.0.0", 15],
  ["224.0.0.0", 3],
];
/** Public IPv6 addresses are in 2000::/3. Within that block, 6to4 and Teredo addresses stand for IPv4 addresses. */
const PUBLIC_IPV6 = /^\[(?!2002:|2001:0?:)[23][\da-f]{3}:/;
/** A name of one label, or one in a domain that only a local network resolves. */
const LOCAL_NAME = /^[^.]*$|(^|\.)(localhost|localdomain|local|internal|home\.arpa)$/;

export function isLoopback({ protocol, hostname }: URL): boolean {
  return /^https?:$/.test(protocol) && /^((.+\.)?localhost\.?|127(\.\d+){3}|\[::1\])$/.test(hostname);
}

/** Whether the address itself shows that its host is private. No name is looked up. */
export function isPrivate({ hostname }: URL): boolean {
  if (hostname.startsWith("[")) return !PUBLIC_IPV6.test(hostname);
  const host = hostname.replace(/\.+$/, "");
  if (!/^[\d.]+$/.test(host)) return LOCAL_NAME.test(host);
  return PRIVATE_IPV4.some(([first, bits]) => prefixOf(first, bits) === prefixOf(host, bits));
}

function prefixOf(ipv4: string, bits: number): number {
  return ipv4.split(".").reduce((sum, part) => sum * 256 + Number(part), 0) >>> (32 - bits);
}
