// Starts npm's oidc-provider on loopback. What is not set here keeps that package's default, such
// as its sign-in pages, which take any password, and ID tokens that leave claims to /me.
import { createRequire } from "node:module";

const [packages, port] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${packages}/`).resolve("oidc-provider"));

const GROUPS = { ana: ["staff", "risk"], li: ["staff", "treasury"], mia: ["customers"] };
const claimsOf = (login) => ({
  email: `${login}@corp.example`,
  email_verified: true,
  groups: GROUPS[login] ?? [],
});

const provider = new Provider(`http://127.0.0.1:${port}`, {
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
  findAccount: (_, login) => ({ accountId: login, claims: () => ({ sub: login, ...claimsOf(login) }) }),
  extraTokenClaims: (_, token) => (token.accountId ? claimsOf(token.accountId) : undefined),
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, resource) => ({ audience: resource, scope: "api", accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(Number(port), "127.0.0.1");
