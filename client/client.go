// Package client holds the npm package that adds resume to supabase-js.
package client

import _ "embed"

// Module is the source of the ES module.
//
//go:embed pgcast.js
var Module []byte
