const assert = require("node:assert");
const test = require("node:test");
const isOdd = require("is-odd");

test("uses a dependency", () => assert.ok(isOdd(3)));
