// Starts npm's oidc-provider on loopback. What is not set here keeps that package's default, such
// as its sign-in pages, which take any password, and ID tokens that leave claims to /me.
import { createRequire } from "node:module";

const [packages, port] = process.argv.slice(2);
const load = (name) => import(createRequire(`${packages}/`).resolve(name));
const { default: Provider, errors } = await load("oidc-provider");
const { createLocalJWKSet, createRemoteJWKSet, jwtVerify } = await load("jose");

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

// The package has no token exchange (RFC 8693), and takes it as a custom grant. It authenticates the
// client and issues the token. A subject is its own access token, or a JWT signed with the client's keys.
const TOKEN_TYPE = "urn:ietf:params:oauth:token-type:";
const ownKeys = createRemoteJWKSet(new URL(`${provider.issuer}/jwks`));
async function exchange(ctx) {
  const { client, params } = ctx.oidc;
  const verifying =
    params.subject_token_type === `${TOKEN_TYPE}jwt`
      ? jwtVerify(params.subject_token, createLocalJWKSet(client.jwks), { audience: provider.issuer })
      : jwtVerify(params.subject_token, ownKeys, { issuer: provider.issuer, typ: "at+jwt" });
  const { payload } = await verifying.catch(() => {
    throw new errors.InvalidRequest("the subject_token is not valid");
  });
  const token = new provider.AccessToken({ accountId: payload.sub, client, scope: "api" });
  token.resourceServer = new provider.ResourceServer(params.audience, {
    audience: params.audience,
    scope: "api",
    accessTokenFormat: "jwt",
  });
  ctx.body = {
    access_token: await token.save(),
    issued_token_type: `${TOKEN_TYPE}access_token`,
    token_type: token.tokenType,
    expires_in: token.expiration,
  };
}
provider.registerGrantType("urn:ietf:params:oauth:grant-type:token-exchange", exchange, [
  "subject_token",
  "subject_token_type",
  "audience",
]);
provider.listen(Number(port), "127.0.0.1");
