// scripts/build-playground.js makes built.js from page/.
export const SCRIPT: string;
export const STYLE: string;
/** A `data:` URL. */
export const ICON: string;
/** The Content-Security-Policy that lets this script and this style in, and no other. */
export const POLICY: string;
