"""An *app* is a `SecureServer` that runs inside the proxy's process, as one more kind of upstream.

The proxy never imports this package, which needs the SDK: the `App` target loads it by name. The proxy's policy admits
each call and masks each reply, as it does for any server, so the app is handed calls that are already admitted.
"""
