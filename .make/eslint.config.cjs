const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
    js.configs.recommended,
    { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
    { files: ["lib/**"], languageOptions: { globals: globals.browser } },
    { ignores: ["lib/**"], languageOptions: { globals: globals.node } },
];
