// Loaded before the conformance suite, whose servers would otherwise listen on every interface.
import { Server } from "node:net";

// The suite reads a server's port straight after `listen(0)`. Giving `listen` a host would make it asynchronous, so the
// address is replaced one step later, in the method that binds the socket.
const bind: unknown = Reflect.get(Server.prototype, "_listen2");
if (typeof bind !== "function") throw new Error("This version of Node cannot keep the suite on loopback.");

Reflect.set(Server.prototype, "_listen2", function (this: Server, ...[, port, , ...rest]: unknown[]): unknown {
  return bind.call(this, "127.0.0.1", port, 4, ...rest);
});
