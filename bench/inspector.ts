import { openSocket } from "./clients/client.ts";

/** Calls one method of the V8 inspector protocol. */
export type Inspector = <Result>(method: string, params?: object) => Promise<Result>;

/** Connects to a worker's inspector. The connection ends with the process. */
export async function inspect(url: string): Promise<Inspector> {
  const socket = await openSocket(url);
  let lastId = 0;
  return (method, params) =>
    new Promise((resolve, reject) => {
      const id = ++lastId;
      socket.addEventListener("message", function listener({ data }) {
        const message = JSON.parse(data);
        if (message.id !== id) return;
        socket.removeEventListener("message", listener);
        if (message.error) reject(new Error(`${method}: ${message.error.message}`));
        else resolve(message.result);
      });
      socket.send(JSON.stringify({ id, method, params }));
    });
}
