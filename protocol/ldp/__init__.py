"""The LLM Delegate Protocol, with no I/O. The names exported here are supported; the submodules are private."""

from protocol.ldp.contract import Budget, Contract, Policy, read_contract
from protocol.ldp.envelope import Attestation, Body, CapabilityManifest, Envelope, Hello, SessionAccept, SessionClose, SessionPropose, SessionReject, TaskCancel, TaskFailed, TaskResult, TaskSubmit, TaskUpdate, new_envelope, read_envelope
from protocol.ldp.errors import BadSignature, InvalidMessage, LdpError, ProtocolError, StaleMessage, read_error
from protocol.ldp.identity import Capability, IdentityCard, Quality, TrustDomain, read_card
from protocol.ldp.negotiation import MODES, SEMANTIC_FRAME, TEXT, as_text, fallback_chain, negotiate
from protocol.ldp.provenance import Hop, Provenance, read_provenance
from protocol.ldp.signing import Gate, signature_of

__all__ = ['Attestation', 'BadSignature', 'Body', 'Budget', 'Capability', 'CapabilityManifest', 'Contract', 'Envelope', 'Gate', 'Hello', 'Hop', 'IdentityCard', 'InvalidMessage', 'LdpError', 'MODES', 'Policy', 'ProtocolError', 'Provenance', 'Quality', 'SEMANTIC_FRAME', 'SessionAccept', 'SessionClose', 'SessionPropose', 'SessionReject', 'StaleMessage', 'TEXT', 'TaskCancel', 'TaskFailed', 'TaskResult', 'TaskSubmit', 'TaskUpdate', 'TrustDomain', 'as_text', 'fallback_chain', 'negotiate', 'new_envelope', 'read_card', 'read_contract', 'read_envelope', 'read_error', 'read_provenance', 'signature_of']
