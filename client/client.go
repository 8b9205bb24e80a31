// Package client holds the npm package "pgcast". Its source is in src, and its documented API in types.
package client

import _ "embed"

// Module is src/index.js and its imports as one ES module. It is committed so that building a node
// needs only Go. To update it, run `npm run bundle` in testdata/clients.
//
//go:embed pgcast.min.js
var Module []byte
