package debugfile

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	_ "crypto/sha256" // for signatureHashes
	_ "crypto/sha512"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// signatureHashes goes by the kernel's numbers, in enum hash_algo.
var signatureHashes = map[byte]crypto.Hash{4: crypto.SHA256, 5: crypto.SHA384, 6: crypto.SHA512}

// checkSignature checks a file against the IMA signature that a debuginfod server has sent with it, in hex. That starts
// with the bytes 3 and 2, the number of the hash, the key's id in four bytes, and the size of the rest in two.
func checkSignature(file io.Reader, inHex string) error {
	const hashAt, headerSize = 2, 9
	signature, _ := hex.DecodeString(inHex)
	if len(signature) <= headerSize || !bytes.HasPrefix(signature, []byte{3, 2}) || signatureHashes[signature[hashAt]] == 0 {
		return errors.New("it came without a signature that can be checked, and ima:enforcing asks for one")
	}
	algorithm := signatureHashes[signature[hashAt]]
	hash := algorithm.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	folders := cmp.Or(os.Getenv("DEBUGINFOD_IMA_CERT_PATH"), "/etc/keys/ima")
	for _, key := range trustedKeys(folders) {
		valid := false
		switch key := key.(type) {
		case *rsa.PublicKey:
			valid = rsa.VerifyPKCS1v15(key, algorithm, hash.Sum(nil), signature[headerSize:]) == nil
		case *ecdsa.PublicKey:
			valid = ecdsa.VerifyASN1(key, hash.Sum(nil), signature[headerSize:])
		}
		if valid {
			return nil
		}
	}
	return fmt.Errorf("no certificate in %s ($DEBUGINFOD_IMA_CERT_PATH) bears out its signature", folders)
}

// trustedKeys reads the certificates and public keys, in DER or PEM, in a list of folders.
func trustedKeys(folders string) (keys []crypto.PublicKey) {
	for _, folder := range filepath.SplitList(folders) {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			data, _ := os.ReadFile(filepath.Join(folder, entry.Name()))
			if block, _ := pem.Decode(data); block != nil {
				data = block.Bytes
			}
			if certificate, err := x509.ParseCertificate(data); err == nil {
				keys = append(keys, certificate.PublicKey)
			} else if key, err := x509.ParsePKIXPublicKey(data); err == nil {
				keys = append(keys, key)
			}
		}
	}
	return keys
}
