/* XML replies, on expat. */
#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include <expat.h>

#include "tfsup/base/text.h"
#include "tfsup/http.h"

#define MOST_DEPTH 16
#define MOST_ELEMENTS 500000

struct builder {
    XML_Parser parser;
    struct xml *root, *open;
    int depth, elements;
};

static void on_start(void *context, const char *name, const char **attributes)
{
    struct builder *builder = context;
    struct xml *parent = builder->open, *element = mem_alloc(1, sizeof *element);
    (void)attributes;

    *element = (struct xml){.name = mem_strdup(name), .parent = parent};
    if (!parent)
        builder->root = element;
    else if (parent->last_child)
        parent->last_child = parent->last_child->next = element;
    else
        parent->last_child = parent->first_child = element;
    builder->open = element;
    if (++builder->depth > MOST_DEPTH || ++builder->elements > MOST_ELEMENTS)
        XML_StopParser(builder->parser, XML_FALSE);
}

static void on_end(void *context, const char *name)
{
    struct builder *builder = context;
    (void)name;
    builder->open = builder->open->parent;
    builder->depth--;
}

static void on_text(void *context, const char *text, int length)
{
    struct builder *builder = context;
    buf_add(&builder->open->text, text, (size_t)length);
}

static void on_doctype(void *context, const char *name, const char *system_id, const char *public_id, int has_subset)
{
    struct builder *builder = context;
    (void)name, (void)system_id, (void)public_id, (void)has_subset;
    XML_StopParser(builder->parser, XML_FALSE);
}

struct xml *xml_parse(const char *bytes, size_t length)
{
    while (length && isspace((unsigned char)*bytes))
        bytes++, length--;
    struct builder builder = {.parser = length && length <= INT_MAX ? XML_ParserCreate(NULL) : NULL};
    if (!builder.parser)
        return NULL;

    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);
    if (XML_Parse(builder.parser, bytes, (int)length, XML_TRUE) != XML_STATUS_OK)
        xml_free(take_pointer(&builder.root));
    XML_ParserFree(builder.parser);
    return builder.root;
}

void xml_free(struct xml *root)
{
    for (struct xml *next; root; root = next) {
        next = root->next;
        xml_free(root->first_child);
        buf_done(&root->text);
        free(root->name);
        free(root);
    }
}

bool xml_is(const struct xml *element, const char *name)
{
    return element && strcmp(element->name, name) == 0;
}

const struct xml *xml_child(const struct xml *element, const char *name)
{
    const struct xml *child = element ? element->first_child : NULL;
    while (child && !xml_is(child, name))
        child = child->next;
    return child;
}

const char *xml_text(const struct xml *element, const char *name)
{
    const struct xml *child = xml_child(element, name);
    return child ? buf_text(&child->text) : "";
}

bool xml_can_hold(const char *text)
{
    for (size_t length; *text; text += length) {
        length = text_utf8_length(text);
        if (!length || (unsigned char)*text < ' ' || text_after(text, "\xef\xbf\xbe") ||
            text_after(text, "\xef\xbf\xbf"))
            return false;
    }
    return true;
}

void xml_add_element(struct buf *out, const char *name, const char *text)
{
    buf_format(out, "<%s>", name);
    for (; *text; text++) {
        if (strchr("<>&", *text))
            buf_add_text(out, *text == '<' ? "&lt;" : *text == '>' ? "&gt;" : "&amp;");
        else
            buf_add_char(out, *text);
    }
    buf_format(out, "</%s>", name);
}
