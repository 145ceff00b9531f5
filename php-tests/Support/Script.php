<?php

namespace BatonTests\Support;

/** Turns a closure into a PHP file, so that a test can show in place what another process does. */
final class Script
{
    /** The closure must be the first on its line. Its `use` variables are copied. */
    public static function write(\Closure $closure, $call = '%s;')
    {
        $function = new \ReflectionFunction($closure);
        $source = file_get_contents($function->getFileName());
        preg_match_all('/^(?:namespace|use) .*;$/m', $source, $imports);
        $file = scratch() . '/script.php';
        file_put_contents($file, sprintf(
            "<?php\n%s\nrequire %s;\nextract(unserialize(%s));\n$call\n",
            implode("\n", $imports[0]),
            var_export(dirname(__DIR__) . '/bootstrap.php', true),
            var_export(serialize($function->getClosureUsedVariables()), true),
            '(' . self::text($source, $function->getStartLine()) . ')()',
        ));
        chmod($file, 0644);
        return $file;
    }

    private static function text($source, $line)
    {
        [$text, $depth] = ['', 0];
        foreach (\PhpToken::tokenize($source) as $token) {
            if ($text === '' && !($token->line >= $line && $token->is([T_FUNCTION, T_FN]))) {
                continue;
            }
            $depth += (int) $token->is(['(', '[', '{', '${']) - (int) $token->is([')', ']', '}']);
            if ($depth < 0 || ($depth === 0 && $token->is([',', ';']))) {
                break;
            }
            $text .= $token->text;
        }
        return $text;
    }
}
